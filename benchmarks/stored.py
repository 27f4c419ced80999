"""A folder with thousands of finished trials, copied from one real trial so as not to wait for them."""

import math
import random
from pathlib import Path

import benchlib
from benchlib.plan.planner import make_plan
from benchlib.spec.load import load_specs
from benchlib.store.files import read_json, write_json
from benchlib.store.paths import Store
from benchlib.workflow.staging import round_order


def finished_spec(folder: Path, trials: int) -> Path:
    """Five repeats of four loaders over two numeric axes."""
    folder.mkdir(parents=True, exist_ok=True)
    store, path, luck = Store(folder), folder / "many.yaml", random.Random(0)
    command = 'kind: command\ncommand: ["true", "{loader}", "{workers}", "{batch}"]\n'
    path.write_text(command + "loader: a\nworkers: 1\nbatch: 1\nrepeats: 1")
    benchlib.load(path).run(folder, quiet=True)
    real = read_json(next(store.trials.glob("*.json")))
    workers = list(range(1, min(trials // 20, 10) + 1))
    matrix = {"loader": list("abcd"), "workers": workers, "batch": list(range(1, trials // 20 // len(workers) + 1))}
    path.write_text(command + f"matrix: {matrix}\ncompare: {{axis: loader}}\nrepeats: 5")
    for order in map(round_order, make_plan(load_specs([path]), store).rounds):
        for trial in order:
            facts, settings = trial.facts, trial.task.settings
            truth = (1 + "abcd".index(settings["loader"]) / 10) / int(settings["workers"]) + int(settings["batch"]) / 50
            metrics = real["metrics"] | {"seconds": truth * math.exp(luck.gauss(0, 0.03))}
            record = real | vars(facts) | {"settings": settings, "metrics": metrics}
            write_json(store.record(facts.name), record)
    return path
