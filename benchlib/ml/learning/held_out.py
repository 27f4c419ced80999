"""Held-out images through the transform, with no random steps."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

import torch

from benchlib.core.contracts import Invalid, Unsupported
from benchlib.core.settings import Settings, substituted
from benchlib.core.tasks import Task
from benchlib.ml import origin
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Sample
from benchlib.ml.formats.files import file_name
from benchlib.ml.loading import feeds
from benchlib.ml.modalities.problem import SMOKE_ITEMS

_MOST_BYTES_KEPT = 2 << 30
_ITEMS_READ_TWICE = 32


class HeldOutImages:
    def __init__(self, task: Task, data: Converted, side: int) -> None:
        if data.stream:
            raise Unsupported("held-out data must be a map-style Dataset; name one as `validation`")
        self.data, task = data, _steady(task, side)
        self._transform = feeds.make_transform(task, data)
        self._own = self._transform.in_place(feeds.in_place(task)) if data.content == "in place" else None
        self._stored_labels = [] if self._own else data.labels()
        self._indices = range(data.samples)[: SMOKE_ITEMS if task.smoke else None]
        self._check_steadiness()
        example = self._read(0)[0]
        self.shape = tuple(example.shape)
        self._kept = None
        if example.nbytes * len(self._indices) <= _MOST_BYTES_KEPT:
            images, labels = zip(*map(self._read, self._indices), strict=True)
            self._kept, self.labels = torch.stack(images), list(labels)
        else:
            self.labels = [
                self._read(index)[1] if self._own else int(self._stored_labels[index]) for index in self._indices
            ]

    @property
    def in_memory(self) -> bool:
        return self._kept is not None

    def __getitem__(self, indices: Sequence[int]) -> torch.Tensor:
        if self._kept is not None:
            return self._kept[list(indices)]
        return torch.stack([self._read(index)[0] for index in indices])

    def _read(self, index: int) -> tuple[torch.Tensor, int]:
        item: Any
        if self._own:
            item = self._own[index].inputs
        else:
            encoded = (self.data.payload / file_name(index)).read_bytes()
            item = self._transform(Sample(index, encoded, self._stored_labels[index]))[1:]
        try:
            image, label = item
            return torch.as_tensor(image), int(label)
        except (TypeError, ValueError, RuntimeError):
            raise Unsupported("each item must be a pair of an image or array, and a class number") from None

    def _check_steadiness(self) -> None:
        if any(not self._read(index)[0].equal(self._read(index)[0]) for index in self._indices[:_ITEMS_READ_TWICE]):
            raise Invalid(
                "a held-out item differs from one reading to the next, which would lower the quality; "
                "name a `validation_transform`, or a `validation` dataset, without random steps"
            )


def _steady(task: Task, side: int) -> Task:
    settings: Settings = task.settings | {"image_size": task.settings["image_size"] or side}
    if settings["validation_transform"]:
        settings = substituted(settings, "transform", "validation_transform")
    return feeds.without_random_steps(replace(task, settings=settings))


def evaluated_part(task: Task) -> Task:
    """The task whose dataset is the held-out data: itself, where nothing is trained."""
    return origin.held_out(task) if task.held_out else task
