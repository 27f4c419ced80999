"""Writing a dataset in a format, inside a process of its own."""

import pickle
import random
from collections.abc import Iterator, Mapping
from numbers import Integral
from pathlib import Path
from typing import Any

from PIL import Image

from benchlib.core.contracts import Invalid, Outcome, Sample, Task, Unsupported
from benchlib.support import images, origin, registry
from benchlib.support.converted import Converted

_PROBES = 48


def convert(task: Task) -> Outcome:
    assert task.data and task.format
    data_format = registry.data_format(task.format)
    dataset = origin.open_dataset(task)
    if origin.is_stream(dataset):
        if task.settings["dataset.limit"] or not data_format.reads_in_place:
            raise Unsupported("an iterable dataset has no ids, so it cannot be converted or given a limit")
        Converted(Path(task.data), "in place").save()
        return Outcome()
    if not len(dataset):
        raise Invalid("the dataset is empty")

    indices = origin.chosen_indices(len(dataset), task)
    first = dataset[indices[0]]
    if _is_encoded_image(first):
        data = Converted(Path(task.data), "images")
        samples = _images(dataset, indices, data, task.settings["dataset"])
    else:
        data = Converted(Path(task.data), "in place" if data_format.reads_in_place else "objects")
        data.samples, data.side = len(indices), _side_of_pil_image(first)
        samples = (Sample(number, pickle.dumps(dataset[index]), 0) for number, index in enumerate(indices))
    if data.content != "in place":
        data.payload.mkdir(parents=True)
        data_format.write(samples, len(indices), data.payload)
    data.save()
    return Outcome()


def _is_encoded_image(item: Any) -> bool:
    is_pair = isinstance(item, tuple | list) and len(item) == 2
    return is_pair and isinstance(item[0], bytes) and isinstance(item[1], Integral)


def _side_of_pil_image(item: Any) -> int | None:
    parts = item.values() if isinstance(item, Mapping) else item if isinstance(item, tuple) else [item]
    return next((part.width for part in parts if isinstance(part, Image.Image) and part.width == part.height), None)


def _images(dataset: Any, indices: list[int], data: Converted, name: str) -> Iterator[Sample]:
    """The readable images, numbered from 0. Fills in `data` on the way."""
    probes = set(random.Random(0).sample(range(len(indices)), min(_PROBES, len(indices))))
    data.probes.mkdir(parents=True)
    labels: list[int] = []
    sizes, unreadable = set(), []
    for index in indices:
        encoded, label = dataset[index]
        try:
            sizes.add(images.decode(encoded).size)
        except Exception:  # Pillow's decoders raise many kinds
            builtin = name in registry.builtin("datasets")
            unreadable.append(registry.dataset(name).describe(dataset, index) if builtin else f"item {index}")
            continue
        if len(labels) in probes:
            (data.probes / str(len(labels))).write_bytes(encoded)
        yield Sample(len(labels), encoded, int(label))
        labels.append(int(label))
    named = ", ".join(sorted(unreadable)[:5]) + (", …" if len(unreadable) > 5 else "")
    if not labels:
        raise Invalid(f"no image could be decoded: {named}")
    if unreadable:
        data.warnings.append(f"left out {len(unreadable)} that could not be decoded: {named}; repair or remove them")
    data.samples = len(labels)
    width, height = sizes.pop()
    data.side = width if width == height and not sizes else None
    data.save_labels(labels)
