"""What a table job is told, and the manifest that it leaves."""

import json
from contextlib import suppress
from dataclasses import KW_ONLY, dataclass, field, replace
from typing import Any

import msgspec

from benchlib.core.comparisons import Comparison
from benchlib.core.contracts import Metric
from benchlib.core.settings import caption, digest
from benchlib.store import migrations
from benchlib.store.files import read_json
from benchlib.store.paths import Store
from benchlib.store.records import Record

# The exit status of a gate that neither passed nor failed.
UNDECIDED = 3


@dataclass
class Subject:
    """A configuration as the tables know it."""

    key: str
    labels: dict[str, str]
    group: dict[str, str]
    _: KW_ONLY
    settings: dict[str, str] = field(default_factory=dict)
    # After a search, these are its values on the tuned axes.
    choice: dict[str, str] = field(default_factory=dict)
    identity: dict[str, Any] = field(default_factory=dict)
    # A hash of the user's code that it imports, and of its libraries' versions.
    code: str | None = None
    # What names its revision now. Its stored trials may come from another commit with the same content.
    commit: dict[str, str] = field(default_factory=dict)
    # The content of its own copies of the files that differ from its rivals', and those that trials should read.
    own: dict[str, str] = field(default_factory=dict)
    expected: list[str] = field(default_factory=list)
    # How earlier attempts at its trials failed.
    failures: list[str] = field(default_factory=list)
    # The trials that ran on unlike hardware.
    left_out: list[str] = field(default_factory=list)
    # Whether its rounds stopped by their results, so that its intervals must hold at any stop.
    is_sequential: bool = False

    @property
    def name(self) -> str:
        return caption(self.labels) or "the one configuration"


@dataclass
class Described(Subject):
    records: list[str]
    # The table job fills in the rest, which the report and the next plan need and the CSVs have no place for.
    seconds: float = 0
    misses: int = 0
    first_miss: str = ""
    checks: list[str] = field(default_factory=list)
    unchecked: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)


@dataclass
class Earlier:
    """A configuration in a search."""

    stage: str
    labels: dict[str, str]
    records: list[str]


@dataclass
class Stop:
    """A commit of a history or a bisection."""

    commit: str
    title: str
    subject: str
    place: int
    # Why it could not be measured.
    gap: str


@dataclass
class Route:
    """The way that a history or a bisection took. Configurations go by their keys, the oldest commit first."""

    command: str
    words: list[str]
    tolerance: float
    # Whether its first commit lies on a merged branch, and so is not the parent of the second.
    starts_aside: bool = False
    stops: list[Stop] = field(default_factory=list)
    # Neighbours that shared a survey. Each stretch starts with the commit that ends the one before.
    stretches: list[list[str]] = field(default_factory=list)
    # The rivals in each set of fresh rounds, and how many suspected steps got none.
    confirmations: list[list[str]] = field(default_factory=list)
    untested: int = 0
    # A smaller step than this, as a fraction, may have escaped the surveys.
    resolution: float = 0
    # The commits of all surveys so far, with their keys. The next plan measures only what these do not cover.
    surveys: list[dict[str, str]] = field(default_factory=list)


@dataclass
class TableOrder:
    name: str
    kind: str
    smoke: bool
    repeats: int
    headline: Metric
    comparison: Comparison | None
    code: list[str]
    configurations: list[Described]
    earlier: list[Earlier] = field(default_factory=list)
    # The fields of the spec's Tuning, and the number of `cells` in its matrix.
    tuning: dict[str, Any] | None = None
    file: str = ""
    folder: str = ""
    text: str = ""
    assignments: list[str] = field(default_factory=list)
    on_cluster: bool = False
    route: Route | None = None
    # The command that measures for longer and keeps these rounds. A manifest has one only if something is undecided.
    carry_on: str = ""

    def stamp(self, records: list[Record]) -> str:
        """It is equal only for tables made in the same way from the same measurements."""
        # A whole number in a float's field comes back from the order's file as a float.
        order = json.loads(json.dumps(replace(self, carry_on=""), default=vars), parse_int=float)
        return digest([order, sorted(record.finished for record in records)])


@dataclass
class RunnerUp:
    key: str
    standing: str
    # The leader's ratio to it, with the ends of the interval.
    lead: Any
    notes: list[str]


@dataclass
class Choice:
    """The best of the configurations that share their circumstances, and how many had no full, valid results."""

    circumstances: dict[str, str]
    best: str | None
    others: list[RunnerUp]
    unfit: int


@dataclass(kw_only=True)
class Manifest(TableOrder):
    comparisons: int
    failed: int
    gate: str | None
    machines: list[dict[str, Any]]
    benchlib: list[str]
    choices: list[Choice] = field(default_factory=list)
    # Why its gate neither passed nor failed.
    gate_undecided: str | None = None
    # For a history or a bisection whose trials met no difference between its commits: what they missed.
    unread_change: str | None = None
    # Whether the tables' figures are stored beside it.
    figures_stored: bool = False


def exit_status(manifests: list[Manifest]) -> int:
    if any(manifest.failed or manifest.gate for manifest in manifests):
        return 1
    return UNDECIDED if any(manifest.gate_undecided for manifest in manifests) else 0


def read_manifest(store: Store, spec: str) -> Manifest:
    return msgspec.convert(migrations.manifest(read_json(store.manifest(spec))), Manifest)


def manifest_if_whole(store: Store, spec: str) -> Manifest | None:
    with suppress(OSError, ValueError):
        return read_manifest(store, spec)
    return None
