"""Two folders' results against each other. They shared no rounds, so every comparison is unpaired."""

from collections import defaultdict
from dataclasses import dataclass, field, replace

from benchlib.core.comparisons import Comparison
from benchlib.core.contracts import Metric, Refusal
from benchlib.core.settings import digest, label
from benchlib.core.tasks import FAILED
from benchlib.kinds import traits_of
from benchlib.results.agreement import hold_to
from benchlib.results.gates import gate_failure, gate_undecided
from benchlib.results.measured import Measured, hardware_of
from benchlib.results.reading import hold_to_one_unit, load_measured
from benchlib.results.summary import summarise
from benchlib.results.verdicts import UNPAIRED, Row
from benchlib.store.manifests import read_manifest
from benchlib.store.paths import Store

_SIDES = ("old", "new")


@dataclass
class Change:
    """One metric of one configuration."""

    configuration: str
    better: str
    old: Row | None
    new: Row


@dataclass
class SpecChanges:
    name: str
    headline: str
    tolerance: float
    fail_if: list[str]
    changes: list[Change] = field(default_factory=list)
    # What differs besides the results, as old and new.
    differences: dict[str, tuple[str, str]] = field(default_factory=dict)
    notes: list[str] = field(default_factory=list)
    gate: str | None = None
    gate_undecided: str | None = None


def spec_changes(name: str, stores: list[Store], asked: Comparison, tolerance: float | None) -> SpecChanges:
    """The tolerance, the gate's bound and the watched metrics are the new spec's, with those that were asked for."""
    manifests = [read_manifest(store, name) for store in stores]
    for store, manifest in zip(stores, manifests, strict=True):
        if manifest.smoke:
            raise Refusal(f"{store.summary_csv(name)}: these are a smoke run's numbers; run the spec without --smoke")
    headline, own = manifests[1].headline, manifests[1].comparison or asked
    watched = {watch.metric: watch if tolerance is None else watch._replace(tolerance=tolerance) for watch in own.watch}
    tolerance = own.tolerance if tolerance is None else tolerance
    rule_out = asked.rule_out or own.rule_out
    watched |= {watch.metric: watch._replace(tolerance=tolerance, rule_out=rule_out) for watch in asked.watch}
    if asked.rule_out:
        watched = {metric: watch._replace(rule_out=rule_out) for metric, watch in watched.items()}
    found = SpecChanges(name, headline.name, tolerance, asked.fail_if)
    sides = [
        {digest(cell.labels): cell for cell in load_measured(*side)[0]} for side in zip(manifests, stores, strict=True)
    ]
    shared = [key for key in sides[1] if key in sides[0]]
    if manifests[0].headline != manifests[1].headline:
        found.notes.append(f"the metric was {manifests[0].headline.name}, and is now another, or is read another way")
        shared = []
    for side, own_side in zip(_SIDES, sides, strict=True):
        found.notes += [f"only {side} has {cell.name}" for key, cell in own_side.items() if key not in shared]
    pairs = [(sides[0][key], sides[1][key]) for key in shared]
    for old, new in pairs if all(traits_of(manifest.kind).returns_results for manifest in manifests) else []:
        hold_to(new, old, (stores[1], stores[0]), "the old one", is_binding=True)
    hold_to_one_unit([side for pair in pairs for side in pair])
    found.differences = _differences(pairs)
    copied = [b for a, b in pairs if _moments(a) & _moments(b)]
    found.notes += [f"both sides hold the very same trials of {cell.name}, so it is not compared" for cell in copied]
    if pairs and all(a.code and a.imported == b.imported for a, b in pairs):
        found.notes.append("both sides imported the same code, as far as import statements show")
    comparison = Comparison("side", "old", tolerance, asked.fail_if, list(watched.values()), rule_out=rule_out)
    _compare(found, [(a, b) for a, b in pairs if not _moments(a) & _moments(b)], headline, comparison)
    return found


def _moments(cell: Measured) -> set[str]:
    return {record.finished for record in cell.records}


def _compare(
    found: SpecChanges, pairs: list[tuple[Measured, Measured]], headline: Metric, comparison: Comparison
) -> None:
    sided = [
        replace(measured, key=f"{side} {place}", labels={"side": side}, group={"pair": str(place)}, origin=side, own={})
        for place, pair in enumerate(pairs)
        for side, measured in zip(_SIDES, pair, strict=True)
    ]
    summary = summarise(sided, headline, comparison)
    rows = {(row.configuration, row.metric): row for row in summary.rows}
    judged = {watch.metric: watch.better for watch in comparison.judged(*headline)}
    for place, (_, new) in enumerate(pairs):
        for metric, better in judged.items():
            row = rows.get((f"new {place}", metric)) or Row("", metric, 0, notes=["it was not measured"])
            row.notes = [note for note in row.notes if note != UNPAIRED]
            found.changes.append(Change(new.name, better, rows.get((f"old {place}", metric)), row))
    found.gate = gate_failure(summary, headline.name, comparison)
    # A configuration that now crashes has no verdict, and must not slip through for that.
    broken = sum(any(record.status in FAILED for record in new.records) for _, new in pairs)
    if comparison.fail_if and broken:
        found.gate = found.gate or f"the gate tripped: trials failed in {broken} of the new configurations"
    found.gate_undecided = None if found.gate else gate_undecided(summary, headline, comparison)


def _differences(pairs: list[tuple[Measured, Measured]]) -> dict[str, tuple[str, str]]:
    seen: dict[str, tuple[set[str], set[str]]] = defaultdict(lambda: (set(), set()))
    for pair in pairs:
        old, new = map(_circumstances, pair)
        for name in (name for name in {**old, **new} if old.get(name) != new.get(name)):
            for texts, side in zip(seen[name], (old, new), strict=True):
                texts.add(side.get(name) or "none")
    return {name: (", ".join(sorted(old)), ", ".join(sorted(new))) for name, (old, new) in seen.items()}


def _circumstances(measured: Measured) -> dict[str, str]:
    identity, records = measured.identity, measured.records
    met = {
        "hardware": map(hardware_of, records),
        "host": (record.machine["host"] for record in records),
        "system": (record.machine["system"] for record in records),
        "benchlib": (record.benchlib for record in records),
    }
    found = {name: ", ".join(sorted(set(texts))) for name, texts in met.items()}
    found |= {f"version of {name}": label(version) for name, version in identity["libraries"].items()}
    found |= {f"setting {name}": label(value) for name, value in identity["settings"].items()}
    found |= {f"variable {name}": value for name, value in identity["environment"].items()}
    found |= {
        f"content of {name}": content[:8]
        for name, content in (records[0].files | identity["files"]).items()
        if content != digest({})
    }
    found |= {"benchlib's measuring code": identity["code"][:8]}
    return found | {part: digest(identity[part])[:8] for part in ("data", "held_out", "storage") if part in identity}
