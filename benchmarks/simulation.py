"""A spec's search, rounds and summary as benchlib does them, with drawn values in place of trials."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from itertools import count, product
from pathlib import Path

from benchlib.plan import stages
from benchlib.plan.model import Entry, SpecPlan, Trial, table_order
from benchlib.plan.planner import make_plan
from benchlib.results.reading import load_measured
from benchlib.results.summary import Summary, summarise
from benchlib.spec.load import load_specs
from benchlib.store.paths import Store
from benchlib.store.records import Record

_MACHINE = {"cpu": "", "architecture": "", "cores": 1, "memory_gib": 1, "gpus": []}


def drawn_record(repeat: int, seconds: float, key: str = "") -> Record:
    facts = {"trial": key, "attempt": 1, "round": "", "repeat": repeat, "position": 1, "versions": {}, "identity": {}}
    task = {"kind": "command", "settings": {}, "smoke": False, "seed": 0}
    met = {"started": "", "finished": "", "duration_seconds": seconds, "machine": _MACHINE, "benchlib": ""}
    return Record(metrics={"seconds": seconds}, charged_seconds=seconds, **facts, **task, **met)


class DrawnRounds:
    """It stands in for the planner's, with nothing stored."""

    store = Store()

    def __init__(self, draw: Callable[[dict[str, str]], float]) -> None:
        self._draw, self._keys = draw, map(str, count())

    def add(self, group: list[Entry], repeats: range, staying: list[Entry] | None = None) -> None:
        for repeat, entry in product(repeats, staying or group):
            seconds, key = self._draw(entry.configuration.labels | entry.configuration.choice), next(self._keys)
            entry.trials.append(Trial(key, 1, repeat, drawn_record(repeat, seconds, key), None))

    def add_stored(self, group: list[Entry], most: int) -> None:
        pass

    def stored_in(self, group: list[Entry], repeat: int) -> list[Record]:
        return []


def grid_of(text: str) -> list[Entry]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spec.yaml")
        path.write_text(text)
        return make_plan(load_specs([path]), Store(Path(folder))).by_spec["spec"].grid


def simulate(grid: list[Entry], seed: int, draw: Callable[[dict[str, str]], float]) -> tuple[SpecPlan, Summary]:
    """`draw` gives one trial's seconds, from its labels."""

    def seeded(entry: Entry) -> Entry:
        settings = entry.configuration.settings | {"seed": seed}
        return replace(entry, configuration=replace(entry.configuration, settings=settings), trials=[])

    spec_plan, spec = stages.follow(list(map(seeded, grid)), DrawnRounds(draw)), grid[0].spec
    records = {trial.name: trial.record for entry in spec_plan.entries for trial in entry.trials}
    measured, _ = load_measured(table_order(replace(spec_plan, earlier=[])), Store(), records)
    return spec_plan, summarise(measured, spec.headline, spec.comparison)


def trials_of(spec_plan: SpecPlan) -> int:
    return sum(len(entry.trials) for entry in spec_plan.planned)
