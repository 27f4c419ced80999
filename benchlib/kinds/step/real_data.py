"""Batches from a dataset, fitted to the model before any clock starts. A small one is gone through again."""

from collections.abc import Callable
from typing import Any

import numpy as np

from benchlib import modalities
from benchlib.components import origin
from benchlib.components.formats.files import file_name
from benchlib.core.contracts import Unsupported
from benchlib.core.layers import Shape
from benchlib.core.tasks import Task
from benchlib.store.converted import Converted


def open_data(task: Task, shape: Shape | None, classes: int | None, words: int) -> Callable[[range], list[Any]]:
    """A function from some samples' numbers to their inputs and targets."""
    data, is_builtin = Converted.of(task), bool(origin.builtin_dataset(task.settings))
    assert data
    modality = modalities.find(data.modality)
    if is_builtin and modality.step_inputs != ("words" if words else "arrays"):
        raise Unsupported(f"{task.settings['model']} needs a dataset of {'text, such as ptb' if words else 'images'}")
    if data.stream:
        raise Unsupported("a step takes its batches from a map-style Dataset, and yours can only be iterated")
    most = min(filter(None, (classes, words)), default=0)
    if data.is_encoded:
        read, chosen = lambda index: (data.payload / file_name(index)).read_bytes(), list(range(data.samples))
    else:
        items = origin.open_dataset(task)
        read, chosen = items.__getitem__, origin.chosen_indices(len(items), task)
    count, pair = modality.pairs(data, read, chosen, shape, most)

    def batch(indices: range) -> list[Any]:
        parts = (np.stack(part) for part in zip(*(pair(each % count) for each in indices), strict=True))
        return [part.astype(np.float32) if part.dtype == np.float64 else part for part in parts]

    return batch
