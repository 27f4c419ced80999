"""A spec's search, pilot, rounds and summary as benchlib does them, with drawn values in place of trials."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path

from benchlib.plan import stages
from benchlib.plan.model import Entry, SpecPlan, Trial
from benchlib.plan.planner import make_plan
from benchlib.results.measured import Measured
from benchlib.results.summary import Summary, summarise
from benchlib.spec.load import load_specs
from benchlib.store.paths import Store
from benchlib.store.records import Record


def drawn_record(repeat: int, seconds: float) -> Record:
    facts = {"trial": "", "attempt": 1, "round": "", "repeat": repeat, "position": 1, "versions": {}, "identity": {}}
    task = {"kind": "command", "settings": {}, "smoke": False, "seed": 0}
    met = {"started": "", "finished": "", "duration_seconds": seconds, "machine": {}, "benchlib": ""}
    return Record(metrics={"seconds": seconds}, **facts, **task, **met)


def grid_of(text: str) -> list[Entry]:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "spec.yaml")
        path.write_text(text)
        return make_plan(load_specs([path]), Store(Path(folder))).by_spec["spec"].grid


def simulate(grid: list[Entry], seed: int, draw: Callable[[dict[str, str]], float]) -> tuple[SpecPlan, Summary]:
    """`draw` gives one trial's seconds, from its labels."""

    def add_rounds(rivals: list[Entry], repeats: range) -> None:
        for repeat in repeats:
            for entry in rivals:
                seconds = draw(entry.configuration.labels | entry.configuration.choice)
                entry.trials.append(Trial("", 1, repeat, drawn_record(repeat, seconds), None))

    def seeded(entry: Entry) -> Entry:
        settings = entry.configuration.settings | {"seed": seed}
        return replace(entry, configuration=replace(entry.configuration, settings=settings), trials=[])

    spec_plan, spec = stages.follow(list(map(seeded, grid)), add_rounds), grid[0].spec
    measured = [
        Measured(str(place), each.configuration.labels, each.configuration.group, [one.record for one in each.trials])
        for place, each in enumerate(spec_plan.entries)
    ]
    return spec_plan, summarise(measured, spec.headline, spec.comparison)


def trials_of(spec_plan: SpecPlan) -> int:
    return sum(len(entry.trials) for entry in spec_plan.planned)
