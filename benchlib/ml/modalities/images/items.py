"""The images and masks in an item of a user's Dataset. A part goes by its place, such as `[1]` or `['mask']`."""

import re
from collections.abc import Callable, Iterator, Mapping
from itertools import chain, islice
from typing import Any

import numpy as np
from PIL import Image

from benchlib.ml.contracts.converted import Converted
from benchlib.ml.modalities.images import pipeline
from benchlib.ml.modalities.images.pipeline import Window

MASK_NAME = re.compile("mask|label|seg|annot|trimap", re.IGNORECASE)
_MOST_MASK_COLOURS = 32
_DEEP_ITEMS_REVIEWED = 256


def note_pictures(items: Iterator[tuple[int, Any]], name: Callable[[int], str], data: Converted) -> list[str]:
    """The first item stands for all, since a Dataset that is read in place may be slow. Gives warnings."""
    number, first = next(items)
    masks, warnings = _find_masks(first)
    pictures = pictures_in(parts_of(first), masks).values()
    data.details["masks"], data.takes_transform = masks, bool(pictures)
    data.side = next((picture.width for picture in pictures if picture.width == picture.height), None)
    reviewed = _DEEP_ITEMS_REVIEWED if any(map(pipeline.is_deep, pictures)) else 0
    deep = {
        f"{name(index)}{place}": pipeline.shades_of(picture)
        for index, item in islice(chain([(number, first)], items), reviewed)
        for place, picture in pictures_in(parts_of(item), masks).items()
        if pipeline.is_deep(picture)
    }
    return warnings + pipeline.review(deep)


def parts_of(item: Any, place: str = "") -> dict[str, Any]:
    if type(item) is not dict and type(item) is not tuple:
        return {place: item}
    parts: dict[str, Any] = {}
    for key, value in item.items() if type(item) is dict else enumerate(item):
        parts |= parts_of(value, f"{place}[{key!r}]")
    return parts


def with_parts(item: Any, parts: Mapping[str, Any], place: str = "") -> Any:
    if type(item) is dict:
        return {key: with_parts(value, parts, f"{place}[{key!r}]") for key, value in item.items()}
    if type(item) is tuple:
        return tuple(with_parts(value, parts, f"{place}[{key}]") for key, value in enumerate(item))
    return parts.get(place, item)


def pictures_in(parts: Mapping[str, Any], masks: list[str]) -> dict[str, Image.Image]:
    return {place: part for place, part in parts.items() if isinstance(part, Image.Image) and place not in masks}


def _find_masks(item: Any) -> tuple[list[str], list[str]]:
    """The places of the masks that go with the item's first picture, and a warning for each that is only a guess."""
    parts = parts_of(item)
    named = [place for place in parts if MASK_NAME.search(place)]
    if not (picture := next(iter(pictures_in(parts, named).values()), None)):
        return [], []
    masks, warnings = [], []
    for place, part in parts.items():
        if not isinstance(part, Image.Image):
            masks += [place] if tuple(getattr(part, "shape", ()))[-2:] == picture.size[::-1] else []
        elif place in named or (len(part.getbands()) == 1 and part.mode != picture.mode):
            masks.append(place)
        elif part is not picture and has_few_colours(part):
            masks.append(place)
            warnings.append(f"item{place} has few colours, so it is scaled as a mask; if it is none, deliver a tensor")
    return masks, warnings


def has_few_colours(image: Image.Image) -> bool:
    return bool((image.convert("I") if image.mode.startswith("I;") else image).getcolors(_MOST_MASK_COLOURS))


def without_pil(part: Any) -> Any:
    """An image cannot be batched, so it becomes an array of its values with channels first."""
    if not isinstance(part, Image.Image):
        return part
    values = np.atleast_3d(np.asarray(part)).transpose(2, 0, 1)
    if values.dtype == bool:  # Pillow's true is the byte 255, which torch would keep
        values = values.view(np.uint8) != 0
    return values.astype(values.dtype.newbyteorder("="), order="C")


def moved_mask(mask: Any, picture_size: tuple[int, int], kept: Window, size: int, flip: bool) -> Any:
    """Its nearest values under the picture's window. It may have another resolution than the picture."""
    values, (left, top, right, bottom) = without_pil(mask), kept
    centres = (np.arange(size) + 0.5) / size
    columns = ((left + centres * (right - left)) * values.shape[-1] / picture_size[0]).astype(int)
    rows = ((top + centres * (bottom - top)) * values.shape[-2] / picture_size[1]).astype(int)
    return values[..., rows[:, None], columns[::-1].copy() if flip else columns]
