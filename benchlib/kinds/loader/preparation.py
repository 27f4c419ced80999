"""From a stored sample to arrays: the work that is the same in every loader.

Each preparer is a plain object, so that a library can send it to the workers that it spawns. They need no torch.
"""

import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

import numpy as np
from PIL import Image

from benchlib.core.contracts import Batch
from benchlib.core.loading import Items, Sample, Steps
from benchlib.core.settings import Settings, options_of
from benchlib.support import boxes, images, plugins


@dataclass
class Standard:
    """The standard transform, through Pillow."""

    steps: Steps
    most_boxes: int = 0

    def __call__(self, sample: Sample) -> Batch:
        image = self.decode(sample.data)
        kept, flip = self._draw(image)
        target: Any = sample.label
        if self.most_boxes:
            target = boxes.padded(boxes.moved(boxes.unpack(target), kept, self.steps.size, flip), self.most_boxes)
        return Batch(sample.id, self._inputs(image, kept, flip), target)

    def on_image(self, image: Image.Image) -> Any:
        return self._inputs(image, *self._draw(image))

    def decode(self, data: bytes) -> Any:
        return images.decode(data)

    def size(self, image: Any) -> tuple[int, int]:
        return image.size  # type: ignore[no-any-return]

    def scaled(self, image: Any, kept: images.Window, flip: bool) -> Any:
        return images.to_array(image, self.steps.size, kept, flip)

    def _inputs(self, image: Any, kept: images.Window, flip: bool) -> Any:
        pixels = self.scaled(image, kept, flip)
        return images.normalised(pixels) if self.steps.normalise else pixels

    def _draw(self, image: Any) -> tuple[images.Window, bool]:
        return images.window(*self.size(image), self.steps.crop), self.steps.flip and random.random() < 0.5


@dataclass
class OnTensors(Standard):
    """The standard transform after another decoder, which gives RGB tensors with channels first."""

    decoder: Callable[[bytes], Any] | None = None

    def decode(self, data: bytes) -> Any:
        assert self.decoder
        return self.decoder(data)

    def size(self, image: Any) -> tuple[int, int]:
        return image.shape[2], image.shape[1]

    def scaled(self, image: Any, kept: images.Window, flip: bool) -> Any:
        from torch.nn.functional import interpolate

        left, top, right, bottom = map(int, kept)
        side = (self.steps.size,) * 2
        pixels = image[:, top:bottom, left:right]
        if pixels.shape[1:] != side:
            pixels = interpolate(pixels[None], side, mode="bilinear", antialias=True)[0]
        return (pixels.flip(-1) if flip else pixels).contiguous().numpy()


@dataclass
class Own:
    """The user's transform, after Pillow's decoder."""

    reference: str
    settings: Settings
    folder: Path
    size: int
    most_boxes: int = 0

    @cached_property
    def function(self) -> Any:
        options = options_of(self.settings, "transform")
        return plugins.made(self.reference, options, self.settings, self.folder, image_size=self.size)

    def __getstate__(self) -> dict[str, Any]:
        # It may hold a lambda, so a spawned worker makes it again.
        return {name: value for name, value in vars(self).items() if name != "function"}

    def __call__(self, sample: Sample) -> Batch:
        image = images.decode(sample.data)
        if not isinstance(sample.label, bytes):
            return Batch(sample.id, self.on_image(image), sample.label)
        inputs, rows = self.function(images.in_rgb(image), boxes.unpack(sample.label))
        return Batch(sample.id, _without_pil(inputs), boxes.padded(rows, self.most_boxes))

    def on_image(self, image: Image.Image) -> Any:
        return _without_pil(self.function(images.in_rgb(image)))


@dataclass
class Objects:
    """For the pickled items of a user's Dataset."""

    transform: Standard | Own

    def __call__(self, sample: Sample) -> Batch:
        return Batch(sample.id, _transformed(pickle.loads(sample.data), self.transform), sample.label)


@dataclass
class Numbered:
    """A user's Dataset with each item's index attached, so that an epoch can be checked."""

    items: Items
    transform: Standard | Own

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Batch:
        return Batch(index, _transformed(self.items[index], self.transform), 0)

    def __getitems__(self, indices: list[int]) -> list[Batch]:
        # DataLoader prefers this method; a Dataset that fetches whole batches must keep that advantage.
        fetch = getattr(self.items, "__getitems__", None)
        items = fetch(indices) if fetch else [self.items[index] for index in indices]
        return [Batch(i, _transformed(item, self.transform), 0) for i, item in zip(indices, items, strict=True)]


def _without_pil(inputs: Any) -> Any:
    if isinstance(inputs, Image.Image):  # it cannot be batched
        return np.atleast_3d(np.asarray(inputs)).transpose(2, 0, 1).copy()
    return inputs


def _transformed(item: Any, transform: Standard | Own) -> Any:
    """The item with its PIL images transformed."""
    if isinstance(item, Image.Image):
        return transform.on_image(item)
    if type(item) is dict:
        return {key: _transformed(value, transform) for key, value in item.items()}
    if type(item) is tuple:
        return tuple(_transformed(value, transform) for value in item)
    return item
