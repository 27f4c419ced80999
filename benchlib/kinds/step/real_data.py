"""Batches from a dataset, fitted to the model before any clock starts. A small one is gone through again."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchlib.components import origin
from benchlib.components.formats.files import file_name
from benchlib.core.contracts import Unsupported
from benchlib.core.layers import Shape
from benchlib.core.tasks import Task
from benchlib.store.converted import Converted

_END_OF_LINE = "<eos>"
_MODES = {1: "L", 3: "RGB"}


@dataclass
class RealData:
    count: int
    # An input and its target.
    pair: Callable[[int], Sequence[Any]]

    def batch(self, indices: range) -> list[Any]:
        parts = (np.stack(part) for part in zip(*(self.pair(each % self.count) for each in indices), strict=True))
        return [part.astype(np.float32) if part.dtype == np.float64 else part for part in parts]


def open_data(task: Task, shape: Shape | None, classes: int | None, words: int) -> RealData:
    data, builtin = Converted.of(task), origin.builtin_dataset(task.settings)
    assert data
    has_text = bool(builtin and builtin.has_text)
    if builtin and has_text != bool(words):
        wanted = "text, such as ptb" if words else "images"
        raise Unsupported(f"{task.settings['model']} needs a dataset of {wanted}")
    if data.content == "images":
        return _images(data, shape or (3, data.side or 224, data.side or 224), classes)
    items = origin.open_dataset(task)
    if data.stream:
        raise Unsupported("a step takes its batches from a map-style Dataset, and yours can only be iterated")
    chosen = origin.chosen_indices(len(items), task)
    if has_text and shape and classes:
        return _text([items[index] for index in sorted(chosen)], shape[0], min(words, classes))
    return RealData(len(chosen), lambda index: _own_pair(items[chosen[index]]))


def _images(data: Converted, shape: Shape, classes: int | None) -> RealData:
    from PIL import Image

    from benchlib.modalities.images import pipeline

    if len(shape) != 3 or shape[0] not in _MODES:
        raise Unsupported(f"images cannot fill samples of the shape {list(shape)}; remove `dataset`")
    if classes and data.classes > classes:
        raise Unsupported(f"the model has {classes} outputs and the data {data.classes} classes; raise `classes`")
    labels = data.labels()

    def pair(index: int) -> tuple[Any, int]:
        image = pipeline.in_rgb(pipeline.decode((data.payload / file_name(index)).read_bytes()))
        fitted = image.convert(_MODES[shape[0]]).resize((shape[2], shape[1]), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(fitted, np.float32)).transpose(2, 0, 1) / 127.5 - 1, int(labels[index])

    return RealData(data.samples, pair)


def _text(lines: list[list[str]], length: int, vocabulary: int) -> RealData:
    """Words are numbered by frequency, and those beyond the vocabulary share its last number."""
    words = [word for line in lines for word in (*line, _END_OF_LINE)]
    if len(words) <= length:
        raise Unsupported(f"the text has {len(words)} words, and a sample needs {length + 1}; name a longer one")
    ranks = {word: min(rank, vocabulary - 1) for rank, (word, _) in enumerate(Counter(words).most_common())}
    numbers = np.array([ranks[word] for word in words])
    return RealData(
        (len(words) - 1) // length, lambda index: [numbers[index * length + shift :][:length] for shift in (0, 1)]
    )


def _own_pair(item: Any) -> list[Any]:
    pair = (
        isinstance(item, tuple | list)
        and len(item) == 2
        and all(hasattr(each, "shape") or np.isscalar(each) for each in item)
    )
    if not pair:
        raise Unsupported("each item of your dataset must be a pair of tensors, arrays or numbers: input and target")
    return [np.asarray(each) for each in item]
