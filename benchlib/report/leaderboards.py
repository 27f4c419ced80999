"""Rankings by time and by cost, of the user's configurations and of imported entries for the same task and target."""

from collections import defaultdict
from dataclasses import dataclass, field
from typing import NamedTuple

from benchlib.components import registry
from benchlib.core.contracts import Refusal
from benchlib.core.settings import caption
from benchlib.core.stats import Estimate
from benchlib.core.traits import Race
from benchlib.report.findings import Findings, Result
from benchlib.results.csv_files import read_csv
from benchlib.results.dawnbench import task_name
from benchlib.store.paths import Store

_DATA_SETTINGS = ("dataset", "validation", "holdout")


class Goal(NamedTuple):
    task: str
    mode: str
    metric: str
    target: float | None
    scenario: str = ""


@dataclass
class Standing:
    name: str
    imported: bool
    # `time`, `cost` and `quality`, where they are known, and their intervals.
    figures: dict[str, float]
    intervals: dict[str, Estimate]
    # Why it has no rank.
    obstacle: str = ""
    note: str = ""


@dataclass
class Board:
    goal: Goal
    # The spec whose configurations are on it.
    spec: str | None
    # Which of that spec's datasets, where it has several.
    data: str = ""
    standings: list[Standing] = field(default_factory=list)

    @property
    def title(self) -> str:
        goal = self.goal
        target = f"{goal.metric} of {100 * goal.target:g}%" if goal.target else "no quality target"
        return ", ".join(filter(None, [f"{goal.task} {goal.mode}", self.data, goal.scenario, target]))

    @property
    def units(self) -> dict[str, str]:
        trains = self.goal.mode == Race.TO_QUALITY
        time, cost = ("seconds to quality", "cost") if trains else ("latency, ms", "cost of 10,000 items")
        return {"time": time, "cost": cost, "quality": self.goal.metric}

    def ranked(self, by: str) -> list[Standing]:
        eligible = (standing for standing in self.standings if by in standing.figures and not standing.obstacle)
        return sorted(eligible, key=lambda standing: standing.figures[by])

    def rank(self, standing: Standing, by: str) -> int:
        """Equal figures share theirs, also where a round trip through hours has rounded one."""
        return 1 + sum(other.figures[by] < standing.figures[by] * (1 - 1e-9) for other in self.ranked(by))

    def unranked(self, by: str) -> list[Standing]:
        return [standing for standing in self.standings if by not in standing.figures or standing.obstacle]

    def front(self, against: str) -> list[Standing]:
        """Those that no other beats in both time and `against`, from the fastest on."""
        sign, front = -1 if against == "quality" else 1, list[Standing]()
        known = (entry for entry in self.ranked("time") if against in entry.figures)
        for entry in sorted(known, key=lambda entry: (entry.figures["time"], sign * entry.figures[against])):
            ties = front and all(entry.figures[name] == front[-1].figures[name] for name in ("time", against))
            if not front or ties or sign * entry.figures[against] < sign * front[-1].figures[against]:
                front.append(entry)
        return front


Entries = dict[Goal, list[Standing]]


def leaderboards(specs: list[Findings], imported: Entries) -> list[Board]:
    boards: dict[tuple[str, Goal, str], Board] = {}
    for findings in specs:
        race, billed = findings.traits.race, registry.kind(findings.manifest.kind).billed
        if findings.manifest.smoke or not (race and billed):
            continue
        for result in (result for result in findings.results if result.row.value or result.misses):
            data = caption({axis: text for axis, text in result.labels.items() if axis.startswith(_DATA_SETTINGS)})
            goal = _goal(result, race, findings)
            board = Board(goal, findings.name, data, list(imported.get(goal, [])))
            boards.setdefault((findings.name, goal, data), board).standings.append(_own(result, billed[0], findings))
    met = {board.goal for board in boards.values()}
    return [
        *boards.values(),
        *(Board(goal, None, "", entries) for goal, entries in imported.items() if goal not in met),
    ]


def _goal(result: Result, race: Race, findings: Findings) -> Goal:
    # A configuration whose runs all diverged has counted nothing.
    counts = (other.typical("held_out_samples") for other in [result, *findings.results])
    task = task_name(result.settings, next(filter(None, counts), None))
    scenario = result.setting("scenario").replace("sequential", "")
    return Goal(task, race, result.setting("quality_metric"), _number(result.setting("quality")), scenario)


def _own(result: Result, cost: str, findings: Findings) -> Standing:
    metrics = {"time": findings.metric, "cost": cost, "quality": result.setting("quality_metric")}
    known = {name: found for name, metric in metrics.items() if (found := result.estimate(metric))}
    return Standing(
        result.name if result.labels else findings.name,
        False,
        {name: _rounded(estimate.value) for name, estimate in known.items()},
        known,
        f"missed the target in {result.misses} of {len(result.trials)} runs" if result.misses else "",
        "" if result.misses else result.row.note,
    )


def imported_entries(store: Store) -> Entries:
    entries = defaultdict(list)
    try:
        for row in read_csv(store.entries_csv) if store.entries_csv.exists() else []:
            goal = Goal(row["task"], row["mode"], row["quality_metric"], _number(row["target"]), row["scenario"])
            entries[goal].append(_entry(row))
    except (KeyError, ValueError):
        raise Refusal(f"{store.entries_csv}: this is not as benchlib wrote it; remove it, and import again") from None
    return entries


def _entry(row: dict[str, str]) -> Standing:
    trains = row["mode"] == Race.TO_QUALITY
    columns = {"time": "hours", "cost": "cost"} if trains else {"time": "latency_ms", "cost": "cost_per_10k_items"}
    figures = {name: float(row[column]) for name, column in (columns | {"quality": "quality"}).items() if row[column]}
    if trains and "time" in figures:
        figures["time"] *= 3600
    missed = row["target"] and float(row["quality"] or 0) < float(row["target"])
    obstacle = "" if not missed else "missed the target" if row["quality"] else "its quality is unknown"
    described = "; ".join(filter(None, [row["model"], row["hardware"], row["note"]]))
    return Standing(
        row["name"], True, {name: _rounded(value) for name, value in figures.items()}, {}, obstacle, described
    )


def _rounded(value: float) -> float:
    """A run and its imported copy differ in the last digits."""
    return float(f"{value:.9g}")


def _number(text: str) -> float | None:
    return float(text) if text else None
