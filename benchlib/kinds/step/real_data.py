"""Batches from a dataset, fitted to the model before any clock starts. A small one is gone through again."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchlib.core.contracts import Unsupported
from benchlib.core.tasks import Task
from benchlib.ml import modalities, origin
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.layers import Shape
from benchlib.ml.formats.files import file_name


class Data(NamedTuple):
    # From some samples' numbers to the parts of their batch.
    batch: Callable[[range], list[Any]]
    # The parts' names, where the items are dicts. Otherwise the parts are the inputs and the targets.
    keys: Sequence[str]


def open_data(task: Task, shape: Shape | None, classes: int | None, words: int) -> Data:
    data, is_builtin = Converted.of(task), bool(origin.builtin_dataset(task.settings))
    assert data
    modality = modalities.find(data.modality)
    if is_builtin and modality.step_inputs != ("words" if words else "arrays"):
        raise Unsupported(f"{task.settings['model']} needs a dataset of {'text, such as ptb' if words else 'images'}")
    if data.stream:
        raise Unsupported("a step takes its batches from a map-style Dataset, and yours can only be iterated")
    most = min(filter(None, (classes, words)), default=0)
    read: Callable[[int], Any]
    sample: Callable[[int], Sequence[Any]]
    if data.is_encoded:
        read, chosen = lambda index: (data.payload / file_name(index)).read_bytes(), list(range(data.samples))
    else:
        items = origin.open_dataset(task)
        read, chosen = items.__getitem__, origin.chosen_indices(len(items), task)
    if keys := [] if data.is_encoded else _numeric_keys(read(chosen[0])):
        count, sample = len(chosen), lambda index: _arrays(read(chosen[index]), keys)
    else:
        count, sample = modality.pairs(data, read, chosen, shape, most)

    def batch(indices: range) -> list[Any]:
        return [_stacked(part) for part in zip(*(sample(index % count) for index in indices), strict=True)]

    return Data(batch, keys)


def _numeric_keys(item: Any) -> list[str]:
    """A tokenised dataset often still holds its text."""
    return [key for key in item if np.asarray(item[key]).dtype.kind in "biuf"] if isinstance(item, Mapping) else []


def _arrays(item: Any, keys: Sequence[str]) -> list[Any]:
    if missing := [key for key in keys if key not in item]:
        raise Unsupported(f"some of your dataset's items have no `{missing[0]}`; give all the same keys")
    return [np.asarray(item[key]) for key in keys]


def _stacked(arrays: Sequence[Any]) -> Any:
    if len(shapes := sorted({np.shape(array) for array in arrays})) > 1:
        found = f"{list(shapes[0])} and {list(shapes[-1])}"
        raise Unsupported(f"your dataset's items have shapes such as {found}; pad or cut them to one")
    batch = np.stack(arrays)
    return batch.astype(np.float32) if batch.dtype == np.float64 else batch
