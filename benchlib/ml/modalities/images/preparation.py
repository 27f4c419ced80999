"""From a stored image to arrays: the work that is the same in every loader.

Each preparer is a plain object, so that a library can send it to the workers that it spawns. They need no torch.
"""

import inspect
import pickle
import random
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import cached_property, partial
from typing import Any

import numpy as np
from PIL import Image

from benchlib.core.contracts import Batch, Invalid, Unsupported
from benchlib.core.settings import Settings, options_of
from benchlib.ml.contracts.converted import Converted, Sample
from benchlib.ml.contracts.loading import ImageTransform, Items, Labels
from benchlib.ml.modalities import Pairs
from benchlib.ml.modalities.images import items, pipeline

_MODES = {1: "L", 3: "RGB"}

# Every worker would otherwise import Pillow's decoders on the clock. Pillow tries formats in the order of their
# import, and without preinit, JPEG and PNG come after dozens of others.
Image.preinit()
Image.init()


def make_transform(settings: Settings, size: int, make_own: Any, labels: Labels, masks: Sequence[str] = ()) -> Any:
    if not make_own:
        return Standard(ImageTransform(size, **options_of(settings, "transform")), labels)
    own = Own(reference := settings["transform"], partial(make_own, image_size=size), labels)
    if not callable(own.function):  # this also imports it, before any clock starts
        raise Unsupported(f"{reference} gave {type(own.function).__name__}, not a function of an image")
    if masks and not own.takes_masks:
        raise Unsupported(
            f"{reference} takes one image, so the mask in item{masks[0]} cannot follow it; "
            "take (image, mask) and return both, or use torchvision.transforms.v2"
        )
    return own


@dataclass
class Standard:
    """The standard transform, through Pillow."""

    standard: ImageTransform
    labels: Labels = field(default_factory=Labels)

    def __call__(self, sample: Sample) -> Batch:
        image = self.decode(sample.data)
        kept, flip = self._draw(image)
        target = self.labels.moved(sample.label, kept, self.standard.size, flip)
        return Batch(sample.id, self._inputs(image, kept, flip), target)

    def on_parts(self, pictures: dict[str, Image.Image], masks: dict[str, Any]) -> dict[str, Any]:
        """The masks, and the pictures of the first one's size, get the first one's window and flip."""
        first, size = next(iter(pictures.values())), self.standard.size
        kept, flip = drawn = self._draw(first)
        return {
            place: self._inputs(picture, *(drawn if picture.size == first.size else self._draw(picture)))
            for place, picture in pictures.items()
        } | {place: items.moved_mask(mask, first.size, kept, size, flip) for place, mask in masks.items()}

    def decode(self, data: bytes) -> Any:
        return pipeline.decode(data)

    def size(self, image: Any) -> tuple[int, int]:
        return image.size  # type: ignore[no-any-return]

    def scaled(self, image: Any, kept: pipeline.Window, flip: bool) -> Any:
        return pipeline.to_array(image, self.standard.size, kept, flip)

    def _inputs(self, image: Any, kept: pipeline.Window, flip: bool) -> Any:
        pixels = self.scaled(image, kept, flip)
        return pipeline.normalised(pixels) if self.standard.normalise else pixels

    def _draw(self, image: Any) -> tuple[pipeline.Window, bool]:
        return pipeline.window(*self.size(image), self.standard.crop), self.standard.flip and random.random() < 0.5


@dataclass
class OnTensors(Standard):
    """The standard transform after another decoder, which gives RGB tensors with channels first."""

    decoder: Callable[[bytes], Any] | None = None
    left_to_pillow: frozenset[int] = frozenset()

    def __call__(self, sample: Sample) -> Batch:
        if sample.id in self.left_to_pillow:
            return Standard(self.standard, self.labels)(sample)
        return super().__call__(sample)

    def decode(self, data: bytes) -> Any:
        assert self.decoder
        return self.decoder(data)

    def size(self, image: Any) -> tuple[int, int]:
        return image.shape[2], image.shape[1]

    def scaled(self, image: Any, kept: pipeline.Window, flip: bool) -> Any:
        from torch.nn.functional import interpolate

        left, top, right, bottom = map(int, kept)
        side = (self.standard.size,) * 2
        pixels = image[:, top:bottom, left:right]
        if pixels.shape[1:] != side:
            pixels = interpolate(pixels[None], side, mode="bilinear", antialias=True)[0]
        return (pixels.flip(-1) if flip else pixels).contiguous().numpy()


@dataclass
class Own:
    """The user's transform, after Pillow's decoder."""

    reference: str
    make: Callable[[], Any]
    labels: Labels

    @cached_property
    def function(self) -> Any:
        return self.make()

    @property
    def _is_torchvision_v2(self) -> bool:
        return any(base.__module__.startswith("torchvision.transforms.v2") for base in type(self.function).__mro__)

    @property
    def takes_masks(self) -> bool:
        """A second parameter that has a default may be meant for something else."""
        parameters = list(inspect.signature(getattr(self.function, "forward", self.function)).parameters.values())
        return self._is_torchvision_v2 or any(
            parameter.kind not in (parameter.KEYWORD_ONLY, parameter.VAR_KEYWORD)
            and (parameter.default is parameter.empty or items.MASK_NAME.search(parameter.name))
            for parameter in parameters[1:2]
        )

    def __getstate__(self) -> dict[str, Any]:
        # It may hold a lambda, so a spawned worker makes it again.
        return {name: value for name, value in vars(self).items() if name != "function"}

    def __call__(self, sample: Sample) -> Batch:
        image = pipeline.in_rgb(pipeline.decode(sample.data))
        inputs, target = self.labels.transformed(self.function, image, sample.label)
        return Batch(sample.id, items.without_pil(inputs), target)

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
class OnItems:
    """For the items of a user's Dataset, which are stored pickled."""

    transform: Standard | Own
    masks: list[str]

    def __call__(self, sample: Sample) -> Batch:
        return Batch(sample.id, self.on_item(pickle.loads(sample.data)), sample.label)

    def in_place(self, dataset: Items) -> "_Numbered":
        return _Numbered(dataset, self)

    def on_item(self, item: Any) -> Any:
        """The item with its PIL images transformed, and its masks moved with them."""
        parts = items.parts_of(item)
        if not (pictures := items.pictures_in(parts, self.masks)):
            return item
        masks = {place: parts[place] for place in self.masks if parts.get(place) is not None}
        return items.with_parts(item, self.transform.on_parts(pictures, masks))


@dataclass
class _Numbered:
    """A user's Dataset with each item transformed and its index attached, so that an epoch can be checked."""

    items: Items
    prepare: OnItems

    def __len__(self) -> int:
        return len(self.items)

    def __getitem__(self, index: int) -> Batch:
        return Batch(index, self.prepare.on_item(self.items[index]), 0)

    def __getitems__(self, indices: list[int]) -> list[Batch]:
        # DataLoader prefers this method; a Dataset that fetches whole batches must keep that advantage.
        fetch = getattr(self.items, "__getitems__", None)
        fetched = fetch(indices) if fetch else [self.items[index] for index in indices]
        return [Batch(index, self.prepare.on_item(item), 0) for index, item in zip(indices, fetched, strict=True)]


def fitted_pairs(data: Converted, read: Callable[[int], bytes], shape: Sequence[int], classes: int) -> Pairs:
    """For a step: each image is stretched to the model's shape, with values from -1 to 1."""
    if len(shape) != 3 or shape[0] not in _MODES:
        raise Unsupported(f"images cannot fill samples of the shape {list(shape)}; remove `dataset`")
    if classes and data.classes > classes:
        raise Unsupported(f"the model has {classes} outputs and the data {data.classes} classes; raise `classes`")
    labels = data.labels()

    def pair(index: int) -> tuple[Any, int]:
        image = pipeline.in_rgb(pipeline.decode(read(index)))
        fitted = image.convert(_MODES[shape[0]]).resize((shape[2], shape[1]), Image.Resampling.BILINEAR)
        return np.atleast_3d(np.asarray(fitted, np.float32)).transpose(2, 0, 1) / 127.5 - 1, int(labels[index])

    return data.samples, pair
