"""From a stored sample to arrays: the work that is the same in every loader.

Each preparer is a plain object, so that a library can send it to the workers that it spawns. They need no torch.
"""

import pickle
import random
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from PIL import Image

from benchlib.components import plugins
from benchlib.core.contracts import Batch, Invalid
from benchlib.core.loading import Items, Sample, Steps
from benchlib.core.settings import Settings, options_of
from benchlib.modalities.boxes import packing
from benchlib.modalities.images import items, pipeline


@dataclass
class Standard:
    """The standard transform, through Pillow."""

    steps: Steps
    most_boxes: int = 0
    masks: list[str] = field(default_factory=list)

    def __call__(self, sample: Sample) -> Batch:
        image = self.decode(sample.data)
        kept, flip = self._draw(image)
        target: Any = sample.label
        if self.most_boxes:
            target = packing.padded(packing.moved(packing.unpack(target), kept, self.steps.size, flip), self.most_boxes)
        return Batch(sample.id, self._inputs(image, kept, flip), target)

    def on_parts(self, pictures: dict[str, Image.Image], masks: dict[str, Any]) -> dict[str, Any]:
        """The masks, and the pictures of the first one's size, get the first one's window and flip."""
        first = next(iter(pictures.values()))
        kept, flip = drawn = self._draw(first)
        return {
            place: self._inputs(picture, *(drawn if picture.size == first.size else self._draw(picture)))
            for place, picture in pictures.items()
        } | {place: items.moved_mask(mask, first.size, kept, self.steps.size, flip) for place, mask in masks.items()}

    def decode(self, data: bytes) -> Any:
        return pipeline.decode(data)

    def size(self, image: Any) -> tuple[int, int]:
        return image.size  # type: ignore[no-any-return]

    def scaled(self, image: Any, kept: pipeline.Window, flip: bool) -> Any:
        return pipeline.to_array(image, self.steps.size, kept, flip)

    def _inputs(self, image: Any, kept: pipeline.Window, flip: bool) -> Any:
        pixels = self.scaled(image, kept, flip)
        return pipeline.normalised(pixels) if self.steps.normalise else pixels

    def _draw(self, image: Any) -> tuple[pipeline.Window, bool]:
        return pipeline.window(*self.size(image), self.steps.crop), self.steps.flip and random.random() < 0.5


@dataclass
class OnTensors(Standard):
    """The standard transform after another decoder, which gives RGB tensors with channels first."""

    decoder: Callable[[bytes], Any] | None = None
    left_to_pillow: frozenset[int] = frozenset()

    def __call__(self, sample: Sample) -> Batch:
        if sample.id in self.left_to_pillow:
            return Standard(self.steps, self.most_boxes)(sample)
        return super().__call__(sample)

    def decode(self, data: bytes) -> Any:
        assert self.decoder
        return self.decoder(data)

    def size(self, image: Any) -> tuple[int, int]:
        return image.shape[2], image.shape[1]

    def scaled(self, image: Any, kept: pipeline.Window, flip: bool) -> Any:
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
    masks: list[str] = field(default_factory=list)

    @cached_property
    def function(self) -> Any:
        options = options_of(self.settings, "transform")
        return plugins.made(self.reference, options, self.settings, self.folder, image_size=self.size)

    @property
    def _is_torchvision_v2(self) -> bool:
        return any(base.__module__.startswith("torchvision.transforms.v2") for base in type(self.function).__mro__)

    @property
    def takes_masks(self) -> bool:
        """A second parameter that has a default may be meant for something else."""
        parameters = list(plugins.parameters(getattr(self.function, "forward", self.function)).values())
        return self._is_torchvision_v2 or any(
            each.kind not in (each.KEYWORD_ONLY, each.VAR_KEYWORD)
            and (each.default is each.empty or items.MASK_NAME.search(each.name))
            for each in parameters[1:2]
        )

    def __getstate__(self) -> dict[str, Any]:
        # It may hold a lambda, so a spawned worker makes it again.
        return {name: value for name, value in vars(self).items() if name != "function"}

    def __call__(self, sample: Sample) -> Batch:
        image = pipeline.decode(sample.data)
        if not isinstance(sample.label, bytes):
            return Batch(sample.id, self.on_image(image), sample.label)
        inputs, rows = self.function(pipeline.in_rgb(image), packing.unpack(sample.label))
        return Batch(sample.id, items.without_pil(inputs), packing.padded(rows, self.most_boxes))

    def on_image(self, image: Image.Image) -> Any:
        return items.without_pil(self.function(pipeline.in_rgb(image)))

    def on_parts(self, pictures: dict[str, Image.Image], masks: dict[str, Any]) -> dict[str, Any]:
        """The masks go through the function in one call with the first picture."""
        if not masks:
            return {place: self.on_image(picture) for place, picture in pictures.items()}
        first, *others = pictures
        if self._is_torchvision_v2:
            from torchvision.tv_tensors import Mask

            masks = {place: Mask(items.without_pil(mask)) for place, mask in masks.items()}
        results = self.function(pipeline.in_rgb(pictures[first]), *masks.values())
        if not isinstance(results, tuple | list) or len(results) != 1 + len(masks):
            raise Invalid(f"{self.reference} was given an image and its masks; return them all, in that order")
        together = dict(zip([first, *masks], map(items.without_pil, results), strict=True))
        return together | {place: self.on_image(pictures[place]) for place in others}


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
        fetched = fetch(indices) if fetch else [self.items[index] for index in indices]
        return [Batch(i, _transformed(item, self.transform), 0) for i, item in zip(indices, fetched, strict=True)]


def _transformed(item: Any, transform: Standard | Own) -> Any:
    """The item with its PIL images transformed, and its masks moved with them."""
    parts = items.parts_of(item)
    if not (pictures := items.pictures_in(parts, transform.masks)):
        return item
    masks = {place: parts[place] for place in transform.masks if parts.get(place) is not None}
    return items.with_parts(item, transform.on_parts(pictures, masks))
