"""The specs that a search runs, and what it reads from their results."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from typing import Any, TypeVar

import msgspec

from benchlib.core.scripts import NO_CHANGE, Changes, changes_text
from benchlib.core.stats import Estimate
from benchlib.report.findings import Findings
from benchlib.report.json_forms import spec_json
from benchlib.results.reading import load_measured
from benchlib.store.paths import Store
from benchlib.store.records import Record, read_series

STEP = "seconds_per_step"
_T = TypeVar("_T")


@dataclass
class Tried:
    """One configuration of a stage."""

    changes: str
    trace: str
    records: list[Record]
    store: Store
    warnings: list[str]
    # Those that shared its rounds and changed nothing.
    baseline: "Tried | None" = None
    value: Estimate | None = None
    ratio: Estimate | None = None
    verdict: str | None = None

    @property
    def failure(self) -> Record | None:
        return next((record for record in self.records if record.status != "ok"), None)

    @property
    def metrics(self) -> dict[str, float]:
        return self.records[0].metrics

    def series(self, name: str, form: type[_T]) -> _T:
        return msgspec.convert(read_series(self.store, self.records[0])[name], form)


@dataclass
class Stages:
    store: Store
    # Runs a spec of this name, given as a mapping, with no stored trial reused.
    run_spec: Callable[[str, dict[str, Any]], None]
    # What all the specs say.
    shared: dict[str, Any]

    def run(self, stage: str, cells: list[dict[str, Any]], **keys: Any) -> list[Tried]:
        name, (first, *others) = f"speedup-{stage}", cells
        rows = {"matrix": {key: [value] for key, value in first.items()}} | ({"include": others} if others else {})
        self.run_spec(name, self.shared | rows | keys)
        findings = Findings(self.store, name)
        measured, answer = load_measured(findings.manifest, self.store)[0], spec_json(findings)
        found, warnings = [], {result.key: result.warnings for result in findings.results}
        for cell in measured:
            settings, doubts = cell.records[0].settings, [*warnings.get(cell.key, []), *cell.caveats]
            found.append(tried := Tried(settings["changes"], settings["trace"] or "", cell.records, self.store, doubts))
            for row in (row for row in answer["values"] if row["settings"] == cell.labels and row["metric"] == STEP):
                tried.value = Estimate(row["value"], row["low"], row["high"])
            for row in (row for row in answer["comparisons"] if row["settings"] == cell.labels and row["ratio"]):
                tried.ratio, tried.verdict = Estimate(row["ratio"], row["low"], row["high"]), row["verdict"]
        baselines = {tried.records[0].round: tried for tried in found if tried.changes == NO_CHANGE}
        for tried in found:
            tried.baseline = baselines.get(tried.records[0].round)
        return found


def in_rounds(rivals: Iterable[Changes], may_take_turns: bool) -> list[dict[str, Any]]:
    """Workers rule out turns for a whole round, so rivals with some get a round and a baseline of their own."""
    groups: dict[bool, list[str]] = {}
    for changes in rivals:
        groups.setdefault(may_take_turns and not changes.get("workers"), [NO_CHANGE]).append(changes_text(changes))
    return [{"changes": text, "turns": turns} for turns, texts in groups.items() for text in texts]
