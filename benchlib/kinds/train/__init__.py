"""kind: train. How long a model takes to reach a quality on held-out data."""

from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from benchlib.components.plugins import function_problems
from benchlib.core.contracts import DYNAMO, Metric, Needs
from benchlib.core.devices import node_problems, with_ranks
from benchlib.core.options import GPU_OPTIONS, WORKER_OPTIONS
from benchlib.core.settings import Settings
from benchlib.ml.learning import settings as shared
from benchlib.ml.learning.settings import HINTS, SHARED, TRAINING
from benchlib.ml.loading.settings import applicable, own_loader
from benchlib.ml.origin import MlKind

_WEEK_SECONDS = 7 * 24 * 3600
# Each with the field of a point on the curve that gives it.
TO_QUALITY = {
    "seconds_to_quality": "seconds",
    "training_seconds_to_quality": "training_seconds",
    "epochs_to_quality": "epoch",
    "samples_to_quality": "samples",
}


class Train(MlKind):
    summary = "Time and cost until a model reaches a quality on held-out data."
    headline = Metric("seconds_to_quality", "lower")
    billed = "cost", "seconds_to_quality"
    hints: ClassVar = HINTS | dict.fromkeys(("processes", "num_processes", "gpus"), "ranks") | {"budget": "epochs"}
    until_target = (*TO_QUALITY, "joules_to_quality")
    energy: ClassVar = {**MlKind.energy, "joules_to_quality": "seconds_to_quality"}
    aliases: ClassVar = {
        "dataset.data_dir": "data_dir",
        "lr": "learning_rate",
        "optimizer.lr": "learning_rate",
        "optimizer.learning_rate": "learning_rate",
        "optimizer.weight_decay": "weight_decay",
    }
    options: ClassVar = {
        **SHARED,
        "quality": replace(SHARED["quality"], required=True),
        **TRAINING,
        **GPU_OPTIONS,
        **WORKER_OPTIONS,
        # The time to quality includes a cold start, in which a fork copies its pages and skips a garbage collection.
        "fork_server": replace(WORKER_OPTIONS["fork_server"], default=False),
        # `epochs` and `max_seconds` are the budget; a run that is killed leaves no curve.
        "timeout": replace(WORKER_OPTIONS["timeout"], default=_WEEK_SECONDS),
    }

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        settings = with_ranks(settings, written)
        return shared.with_learning_rate(shared.with_quality_metric(shared.with_held_out(settings, written, folder)))

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        yield from shared.problems(settings, folder)
        yield from node_problems(settings)
        if not settings["dataset"] and not (own_loader(settings) and settings["validation"]):
            yield "dataset", "there is nothing to train on; add a `dataset`, or your own `loader` and a `validation`"
        if settings["model"] == "emulated":
            yield "model", "an emulated model learns nothing; name a real one, such as convnet"
        yield from function_problems("step", settings, folder)

    def settle(self, settings: Settings, written: set[str]) -> Settings:
        # Held-out images need the transform, even where the user's loader does not.
        return applicable(settings, written | {"transform"})

    def needs(self, settings: Settings, folder: Path) -> Needs:
        needs = shared.needs(settings, __name__, self.trial)
        needs.preload.append(DYNAMO)
        return needs


COMPONENT = Train()
