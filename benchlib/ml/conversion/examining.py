"""Decoding each of a dataset's samples once, on all cores, to learn what it is."""

import hashlib
from collections.abc import Iterator
from functools import partial
from itertools import chain
from pathlib import Path
from typing import Any, NamedTuple

from benchlib.core.tasks import Task
from benchlib.devices.cpu.parallel import in_parallel
from benchlib.ml import origin
from benchlib.ml.modalities import Modality, files, images
from benchlib.ml.modalities.files.adoption import Bundled, media_sort

_PART, _PART_BYTES = 64, 1 << 21


class Examined(NamedTuple):
    content: bytes | Path
    label: int | bytes
    size: int
    digest: str
    # What its modality found.
    finding: Any


def with_modality(dataset: Any, first: bytes) -> tuple[Any, Modality]:
    """For a user's Dataset of bytes with labels. Its first item shows whether they are images, audio or video."""
    sort = media_sort(first)
    return (Bundled(dataset, sort), files.MODALITY) if sort else (dataset, images.MODALITY)


def examine(dataset: Any, indices: list[int], modality: Modality, task: Task) -> Iterator[Examined | None]:
    """None for one that cannot be decoded."""
    examined = partial(_examined, modality)
    if (builtin := origin.builtin_dataset(task.settings)) and builtin.is_made_on_demand:
        parts = (indices[start : start + _PART] for start in range(0, len(indices), _PART))
        return chain.from_iterable(in_parallel(lambda part: [examined(*dataset[index]) for index in part], parts))
    # Any other may keep a place in a file, or draw random numbers, so one process reads it.
    return chain.from_iterable(in_parallel(lambda part: [examined(*item) for item in part], _read(dataset, indices)))


def _read(dataset: Any, indices: list[int]) -> Iterator[list[tuple[Any, Any]]]:
    part, size = [], 0
    for index in indices:
        content, label = dataset[index]
        part.append((content, label))
        size += len(content) if isinstance(content, bytes) else 0
        if len(part) == _PART or size > _PART_BYTES:
            yield part
            part, size = [], 0
    yield part


def _examined(modality: Modality, content: bytes | Path, label: Any) -> Examined | None:
    try:
        encoded = content.read_bytes() if isinstance(content, Path) else content
        finding = modality.examine(encoded)
    except Exception:  # decoders raise many kinds
        return None
    label, digest = label if isinstance(label, bytes) else int(label), hashlib.sha256(encoded).hexdigest()[:16]
    return Examined(content, label, len(encoded), digest, finding)
