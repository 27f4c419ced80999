"""Single inference trials, in this process."""

import sys
from functools import cache
from itertools import count
from pathlib import Path

import pytest
import torch
from project import SUPPORT

from benchlib.core.tasks import Outcome
from benchlib.kinds.inference.trial import measure
from benchlib.measure.launch import attempt
from benchlib.ml import origin
from benchlib.ml.contracts.converted import Converted
from benchlib.plan import dependencies
from benchlib.plan.planner import make_plan
from benchlib.spec.load import load_specs
from benchlib.store.paths import Store

# Following benchlib's own imports is most of what a plan costs, and they are the same in each test.
OWN_FILES = cache(dependencies.own_files)


@pytest.fixture(name="trial")
def trial_fixture(project, monkeypatch):
    for name in ("argv", "path"):  # loading a plug-in changes them
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))
    monkeypatch.setattr(dependencies, "own_files", OWN_FILES)
    # The runner sets these for a trial's process.
    monkeypatch.setenv("OMP_NUM_THREADS", str(torch.get_num_threads()))
    monkeypatch.setenv("ORT_DISABLE_TELEMETRY", "1")
    monkeypatch.setenv("TORCHINDUCTOR_CACHE_DIR", str(project.folder / "inductor"))
    seeds = count()

    def run(model, more="", samples=10, dataset="planted.py:one_hot", min_seconds=0.1, earlier=None, kept=None):
        dataset = dataset if "{" in dataset else f"{{name: {dataset}, samples: {samples}}}"
        model = model if model.startswith(("huggingface", "planted_")) else f"planted.py:{model}"
        spec = f"kind: inference\nsource: {SUPPORT}\ndataset: {dataset}\nmin_seconds: {min_seconds}\n"
        file = project.write("spec.yaml", f"{spec}model: {{name: {model}}}\n{more}")
        task = make_plan(load_specs([file]), Store(project.folder)).rounds[0].trials[0][0].identity.task
        if task.unsupported:
            return Outcome("unsupported", task.unsupported)
        for part in [task, origin.held_out(task)] if task.held_out else [task]:
            Path(part.data).mkdir(parents=True, exist_ok=True)
            Converted(Path(part.data), "in place", len(origin.chosen_indices(samples, part))).save()
        task.earlier_metrics, task.kept = earlier or {}, kept and str(kept)
        task.seed = next(seeds) if kept else 0  # each round has its own
        return attempt(lambda: measure(task))

    return run
