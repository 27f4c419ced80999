"""A DLBench network in a retired tool, with the weights, batches, clock and checks of `kind: step`.

python step.py TOOL MODEL BATCH_SIZE
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from itertools import cycle
from pathlib import Path
from typing import Any

import numpy as np

from benchlib.components import extras, registry
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Task
from benchlib.devices.cpu import usage
from benchlib.kinds.step import evidence
from benchlib.kinds.step.evidence import Evidence, Weights
from benchlib.kinds.step.subject import Subject
from benchlib.measure import cores
from benchlib.measure.ranks import Group
from benchlib.measure.timing import time_calls
from benchlib.ml import catalog
from benchlib.ml.contracts.compute import CHECKED_SAMPLES

PORTED = ("Dense", "Convolution", "Pool", "Relu", "Sigmoid")


class Retired:
    """The tool in its own Python, which answers each order once it is carried out."""

    def __init__(self, tool: str, subject: Subject, folder: Path) -> None:
        network, settings, self._folder = subject.network, subject.task.settings, folder
        if not (python := extras.python_of(tool)):
            sys.exit(f"{tool} is not installed; run specs/studies/retired/install.sh {tool}")
        if not network or any(type(each.layer).__name__ not in PORTED for each in network.flat):
            sys.exit(f"{settings['model']} has layers that are not ported; choose an fcn or an alexnet")
        layers = [
            vars(each.layer)
            | {"type": type(each.layer).__name__, "name": each.name, "shape": each.shape}
            | {"output": each.layer.output(each.shape)}
            for each in network.flat
        ]
        job = {"layers": layers, "batch_size": subject.batch_size, "threads": cores.thread_count()}
        job |= {"learning_rate": settings["learning_rate"], "momentum": settings["optimizer.momentum"]}
        (folder / "job.json").write_text(json.dumps(job))
        np.savez(folder / "weights.npz", **dict(zip(network.weights, subject.weights(), strict=True)))
        np.savez(folder / "batches.npz", *map(np.stack, zip(*subject.batches(0), strict=True)))
        self._names = list(network.weights)
        self._process = subprocess.Popen(
            [python, Path(__file__).with_name("ports") / "serve.py", tool, folder],
            env=os.environ | {"LD_LIBRARY_PATH": str(extras.folder_of(tool) / "links"), "PYTHONPATH": ""},
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
        )

    def _order(self, order: str) -> None:
        print(order, file=self._process.stdin, flush=True)
        if "done\n" not in self._process.stdout:
            sys.exit(self._process.wait() or 1)

    def step(self, batch: int) -> None:
        self._order(f"step {batch}")

    def result(self) -> tuple[float, Any]:
        self._order("result")
        saved = np.load(self._folder / "result.npz")
        return float(saved["loss"]), saved["outputs"][:CHECKED_SAMPLES]

    def weights(self) -> list[Any]:
        self._order("weights")
        saved = np.load(self._folder / "weights.npz")
        return [saved[name] for name in self._names]


def subject_of(model: str, batch_size: int) -> Subject:
    kind = registry.kind("step")
    settings = {name: option.default for name, option in kind.options.items()}
    for name, family, component in (("optimizer", "optimizers", "sgd"), ("model", "models", model)):
        options = registry.component(family, component).options
        settings |= {name: component} | {f"{name}.{key}": option.default for key, option in options.items()}
    settings = kind.complete(settings | {"batch_size": batch_size}, set(), Path())
    return Subject(Task("step", settings, ".", smoke="BENCHLIB_SMOKE" in os.environ))


def measure(tool: str, model: str, batch_size: int, folder: Path) -> dict[str, float]:
    cores.confine(1, "cpu")
    subject = subject_of(model, batch_size)
    if tool == "pytorch":
        trainer = catalog.framework(tool).open(subject.job, "cpu", cores.thread_count())
        batches = list(map(trainer.place, subject.batches(0)))
    else:
        trainer, batches = Retired(tool, subject, folder), [place for place, _ in enumerate(subject.batches(0))]
    before, turns = Weights.of(trainer.weights()), cycle(batches)
    trainer.step(next(turns))
    first = Evidence(before, *trainer.result(), Weights.of(trainer.weights()))

    budget = (0, 1) if subject.task.smoke else (subject.task.settings["min_seconds"], subject.task.settings["steps"])
    worked, started = usage.cpu_seconds(), time.perf_counter()
    timing = time_calls(lambda: trainer.step(next(turns)), lambda: None, Group(0, 1, folder), *budget)
    cpu_cores = (usage.cpu_seconds() - worked) / (time.perf_counter() - started)
    if not np.isfinite(trainer.result()[0]) or Weights.of(trainer.weights()).equal(first.after):
        raise Invalid("its loss is not finite, or its weights stood still")

    from benchlib.kinds.step.reference import Reference

    reference = Reference(subject_of(model, batch_size), "cpu").first_step()
    evidence.verify_start(first, reference)
    return {
        "seconds_per_batch": timing.seconds,
        "cpu_cores": cpu_cores,
        "parameters": sum(before.sizes),
        "output_difference": evidence.output_difference(first, reference),
        "update_difference": evidence.update_difference(first, reference, list(subject.network.weights)),
    }


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        try:
            print(json.dumps(measure(sys.argv[1], sys.argv[2], int(sys.argv[3]), Path(scratch))))
        except Invalid as fault:
            print(fault)  # with no metric on the last line, the trial is invalid
