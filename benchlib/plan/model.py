"""A plan: every trial of some specs, either cached or to run."""

from dataclasses import asdict, dataclass, field
from functools import cached_property
from itertools import groupby
from typing import TYPE_CHECKING

from benchlib.core.devices import Node
from benchlib.core.settings import COMMIT, REVISION, digest, label
from benchlib.core.stats import Estimate
from benchlib.core.suites import LISTING
from benchlib.core.tasks import Conversion
from benchlib.plan.cache import DAMAGED
from benchlib.plan.identity import Identity
from benchlib.spec.model import Configuration, Spec
from benchlib.store.checkouts import Checkout
from benchlib.store.files import Hashes
from benchlib.store.manifests import Described, Earlier, Route, TableOrder
from benchlib.store.paths import record_name
from benchlib.store.records import Record
from benchlib.store.secrets import Secrets

if TYPE_CHECKING:
    from benchlib.plan.agenda import Agenda


@dataclass
class Trial:
    key: str
    attempt: int
    repeat: int
    # Its stored record, or else why it has to run.
    record: Record | None
    reason: str | None
    # How its earlier attempts failed.
    failures: list[str] = field(default_factory=list)

    @property
    def name(self) -> str:
        return record_name(self.key, self.attempt)


@dataclass
class Entry:
    """A configuration with its trials."""

    spec: Spec
    configuration: Configuration
    identity: Identity
    trials: list[Trial] = field(default_factory=list)
    # How long one trial should take, going by earlier ones.
    seconds: float | None = None
    # Which sort of rounds its trials are in, where a spec has several. It enters their keys and seeds.
    stage: str = ""
    # Stands for its rivals in the keys of its rounds, where some of them are no longer planned.
    company: str = ""
    # Whether its rounds stop by their results.
    is_sequential: bool = False

    @property
    def pending(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.record is None]


@dataclass
class SpecPlan:
    """One spec's way to its results."""

    spec: Spec
    # Each cell of its matrix, once its revisions are checked out.
    grid: list[Entry]
    # What its tables are made of; nothing while an earlier stage has trials to run.
    entries: list[Entry]
    # Those of a search, and any whose rounds decide on more.
    earlier: list[Entry] = field(default_factory=list)
    # The most that stages which cannot be planned yet will add.
    later_trials: int = 0
    # These must be made before it can be planned further.
    checkouts: list[Checkout] = field(default_factory=list)
    route: Route | None = None
    # What its next rounds are for: the names of two configurations, a metric, and their ratio so far.
    questions: list[tuple[str, str, str, Estimate | None]] = field(default_factory=list)

    @property
    def is_waiting(self) -> bool:
        return bool(self.checkouts) or any(entry.pending for entry in self.earlier)

    @property
    def planned(self) -> list[Entry]:
        return [*self.earlier, *self.entries]


@dataclass
class Round:
    """The trials of one comparison group and repeat that have to run, in their order."""

    key: str
    attempt: int
    repeat: int
    trials: list[tuple[Entry, Trial]]

    @property
    def node(self) -> Node | None:
        return self.trials[0][0].identity.node

    @property
    def name(self) -> str:
        """Rivals that ask a cluster for different nodes make a job each."""
        return record_name(self.key, self.attempt) + (f"-{digest(asdict(self.node))[:6]}" if self.node else "")


@dataclass
class Plan:
    by_spec: dict[str, SpecPlan]
    rounds: list[Round]
    conversions: list[Conversion]
    hashes: Hashes
    # Where a cluster converts.
    conversion_node: Node | None
    agenda: "Agenda"

    @property
    def checkouts(self) -> list[Checkout]:
        return list(
            {
                checkout.root: checkout for spec_plan in self.by_spec.values() for checkout in spec_plan.checkouts
            }.values()
        )

    @property
    def configurations(self) -> int:
        return sum(len(spec_plan.spec.configurations) for spec_plan in self.by_spec.values())

    @property
    def trials(self) -> int:
        return sum(len(entry.trials) for spec_plan in self.by_spec.values() for entry in spec_plan.planned)

    @property
    def later_trials(self) -> int:
        return sum(spec_plan.later_trials for spec_plan in self.by_spec.values())

    @property
    def cached(self) -> int:
        entries = (entry for spec_plan in self.by_spec.values() for entry in spec_plan.planned)
        return self.trials - sum(len(entry.pending) for entry in entries)

    @cached_property
    def jobs(self) -> dict[str, list[Round]]:
        """On one machine, the rounds would run one after another anyway. As one job they share start-ups."""
        jobs = groupby(self.rounds, lambda round_: round_.name if round_.node else None)
        return {first.name: [first, *others] for _, (first, *others) in jobs}

    @property
    def to_run(self) -> list[tuple[Entry, Trial]]:
        return [trial for round_ in self.rounds for trial in round_.trials]

    @property
    def damage(self) -> list[str]:
        """A sentence for each damaged record that is measured again."""
        reasons = (trial.reason or "" for _, trial in self.to_run)
        return [f"{reason}, so its trial is measured again" for reason in reasons if reason.endswith(DAMAGED)]

    @property
    def seconds(self) -> float | None:
        """None until there is an earlier trial of each spec to go by."""
        estimates = [entry.seconds for entry, _ in self.to_run]
        return None if None in estimates else sum(filter(None, estimates))


def table_order(spec_plan: SpecPlan) -> TableOrder:
    spec, searched = spec_plan.spec, [entry for entry in spec_plan.earlier if entry.stage != LISTING]
    return TableOrder(
        name=spec.name,
        kind=spec.kind,
        smoke=spec.smoke,
        repeats=max(len(entry.trials) for entry in spec_plan.entries),
        file=spec.file,
        folder=str(spec.folder),
        on_cluster=any(entry.identity.node for entry in spec_plan.entries),
        route=spec_plan.route,
        text=spec.text,
        assignments=spec.assignments,
        headline=spec.headline,
        comparison=spec.comparison,
        tuning=asdict(spec.tuning) | {"cells": len(spec_plan.grid)} if spec.tuning else None,
        code=[],
        configurations=[_described(entry) for entry in spec_plan.entries],
        earlier=[Earlier(entry.stage, entry.configuration.labels, _records(entry)) for entry in searched],
    )


def _records(entry: Entry) -> list[str]:
    return [trial.name for trial in entry.trials]


def _described(entry: Entry) -> Described:
    labels, settings = entry.configuration.labels, entry.configuration.settings
    shown = {name: label(settings[name]) for name in sorted(settings) if settings[name] is not None}
    shown |= {f"{REVISION}.{COMMIT}": commit[COMMIT]} if (commit := entry.identity.task.commit) else {}
    return Described(
        key=entry.identity.key,
        labels=labels,
        group=entry.configuration.group,
        settings=labels | Secrets(entry.spec.secrets).labelled(shown),  # the axes come first
        choice=entry.configuration.choice,
        identity=entry.identity.parts,
        code=entry.identity.code,
        commit=commit,
        own=entry.identity.own,
        expected=entry.identity.expected,
        failures=[failure for trial in entry.trials for failure in trial.failures],
        records=_records(entry),
        is_sequential=entry.is_sequential,
    )
