"""From a stored sample to tensors: the work that is the same in every loader."""

import pickle
from dataclasses import dataclass
from typing import Any

import torch
from PIL import Image

from benchlib.core.contracts import Batch, Items, Sample
from benchlib.support import images


def prepare_image(size: int, sample: Sample) -> Batch:
    return Batch(sample.id, _tensor(images.decode(sample.data), size), sample.label)


def prepare_object(size: int, sample: Sample) -> Batch:
    return Batch(sample.id, _with_tensors(pickle.loads(sample.data), size), sample.label)


@dataclass
class Numbered:
    """A user's Dataset with each item's index attached, so that an epoch can be checked."""

    items: Items
    size: int

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Batch:
        return Batch(index, _with_tensors(self.items[index], self.size), 0)

    def __getitems__(self, indices: list[int]) -> list[Batch]:
        # DataLoader prefers this method; a Dataset that fetches whole batches must keep that advantage.
        fetch = getattr(self.items, "__getitems__", None)
        items = fetch(indices) if fetch else [self.items[index] for index in indices]
        return [Batch(i, _with_tensors(item, self.size), 0) for i, item in zip(indices, items, strict=True)]


def _tensor(image: Image.Image, size: int) -> torch.Tensor:
    return torch.from_numpy(images.to_array(image, size))


def _with_tensors(item: Any, size: int) -> Any:
    """The item with tensors in place of its PIL images, which cannot be batched."""
    if isinstance(item, Image.Image):
        return _tensor(item, size)
    if type(item) is dict:
        return {key: _with_tensors(value, size) for key, value in item.items()}
    if type(item) is tuple:
        return tuple(_with_tensors(value, size) for value in item)
    return item
