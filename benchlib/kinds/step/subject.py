"""What a step runs: the model, its first weights and its batches. All follow from the round's seed."""

import math
from collections.abc import Callable, Iterator
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from benchlib.components import plugins, registry
from benchlib.components.models._described import Described
from benchlib.components.models._workload import Workload
from benchlib.components.needs import builtin_model
from benchlib.core import layers
from benchlib.core.compute import Job
from benchlib.core.contracts import Unsupported
from benchlib.core.layers import Network, Placed, Shape
from benchlib.core.loading import Purpose
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.kinds.step import real_data
from benchlib.trial.optimizing import make_optimizer

Batch = list[Any]
_SMOKE_BATCH = 2
# Steps take turns over a few batches. Where weights move, on one alone the loss would vanish, and its gradients.
_MOST_BATCHES, _MOST_BYTES = 8, 128 << 20


class Subject:
    def __init__(self, task: Task) -> None:
        self.task, settings = task, task.settings
        self.model = builtin_model(settings)
        self.options = options_of(settings, "model")
        self.options = self.model.shrunk(self.options) if self.model and task.smoke else self.options
        # On each rank.
        self.batch_size = settings["batch_size"] // (settings["ranks"] if settings["scaling"] == "strong" else 1)
        self.batch_size = min(self.batch_size, _SMOKE_BATCH) if task.smoke else self.batch_size
        self.network = self._fitted(self.model.describe(self.options)) if isinstance(self.model, Described) else None

    def _fitted(self, network: Network) -> Network:
        shape = self._asked_shape(network.shape[0]) or network.shape
        if len(shape) != len(network.shape):
            raise Unsupported(f"{self.task.settings['model']} takes samples of a shape like {list(network.shape)}")
        return replace(network, shape=shape, classes=self.task.settings["classes"] or network.classes)

    def _asked_shape(self, channels: int) -> Shape | None:
        shape, side = self.task.settings["input_shape"], self.task.settings["image_size"]
        return tuple(shape) if shape else (channels, side, side) if side else None

    @cached_property
    def shape(self) -> Shape | None:
        """Of a sample. None where only the user's dataset knows."""
        if self.network:
            return self.network.shape
        side = self.model.usual_purpose(self.options).side if self.model else None
        return self._asked_shape(3) or ((3, side, side) if side else None)

    @cached_property
    def classes(self) -> int | None:
        if self.network:
            return self.network.classes
        return self.task.settings["classes"] or (self.model.usual_purpose(self.options).classes if self.model else None)

    @property
    def published_accuracy(self) -> dict[str, float]:
        if not self.model or self.network:
            return {}
        usual = self.model.usual_purpose(self.options)
        is_usual = (self.shape, self.classes) == ((3, usual.side, usual.side), usual.classes)
        return self.model.published_accuracy(self.options) if is_usual else {}

    @property
    def has_own_code(self) -> bool:
        settings = self.task.settings
        return bool(
            not self.model or settings["step"] or registry.plugin_reference("optimizers", settings["optimizer"])
        )

    @property
    def job(self) -> Job:
        optimizer = partial(make_optimizer, self.task)
        return Job(self.task.settings, self.network, self.weights, lambda: self.module, optimizer, self.task.smoke)

    def weights(self) -> Iterator[Any]:
        assert self.network
        random = np.random.default_rng(self.task.seed)
        for placed in self.network.flat:
            for name, shape in placed.weights.items():
                centre, reach = _first_values(placed, name, shape, placed is self.network.flat[-1])
                values = random.random(shape, np.float32)
                values *= 2 * reach
                values += centre - reach
                yield values

    @cached_property
    def module(self) -> Any:
        from benchlib.kinds.step import objective

        plugins.seed_libraries(self.task.seed)
        if self.network:
            return objective.supervised(objective.described(self.network, self.weights()), self.task, is_described=True)
        side = self.shape[-1] if self.shape else None
        if not self.model:
            return objective.supervised(objective.own_model(self.task, side), self.task)
        module = self.model.build(self.options, Purpose(self.classes or 0, side))
        return module if isinstance(self.model, Workload) else objective.supervised(module, self.task)

    def batches(self, rank: int) -> Iterator[Batch]:
        held = 0
        for turn in range(_MOST_BATCHES):
            yield (batch := self.batch(turn * self.task.settings["ranks"] + rank))
            if (held := held + sum(part.nbytes for part in batch)) > _MOST_BYTES:
                return

    def batch(self, number: int) -> Batch:
        """A rank's first has the rank's number."""
        if isinstance(self.model, Workload):
            module = self.module
            plugins.seed_libraries(self.task.seed + number)
            return [part.numpy() for part in module.batch(self.batch_size)]
        if self.task.settings["dataset"]:
            return self._real_batch(range(number * self.batch_size, (number + 1) * self.batch_size))
        assert self.shape
        random, shape = np.random.default_rng([self.task.seed, number]), (self.batch_size, *self.shape)
        if self._words:
            return [random.integers(self._words, size=shape), random.integers(self.classes or 0, size=shape)]
        # Any classifier has the labels 0 and 1.
        return [random.standard_normal(shape, np.float32), random.integers(self.classes or 2, size=shape[0])]

    @property
    def _words(self) -> int:
        first = self.network.layers[0] if self.network else None
        return first.words if isinstance(first, layers.Embedding) else 0

    @cached_property
    def _real_batch(self) -> Callable[[range], Batch]:
        return real_data.open_data(self.task, self.shape, self.classes, self._words)


def _first_values(placed: Placed, name: str, shape: Shape, is_last: bool) -> tuple[float, float]:
    """Their centre and reach. None is all zeros or ones, which would hide a port that ignores it."""
    if isinstance(placed.layer, layers.BatchNorm):
        return (placed.layer.gain if name.endswith("scale") else 0), placed.layer.gain / 5
    if name.endswith(("bias", "table")):
        return 0, 0.05 if name.endswith("bias") else 1
    keeps_variance = 1 if is_last or isinstance(placed.layer, layers.Recurrent) else 6
    return 0, math.sqrt(keeps_variance / math.prod(shape[1:]))
