"""From a stored bundle to arrays: the work that is the same in every loader.

The inputs are one array if there is one file, and otherwise a dictionary of arrays by the files' names.
"""

import importlib
import random
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from PIL import Image

from benchlib.core.contracts import Batch, Failure, Unsupported
from benchlib.core.settings import Settings, options_of
from benchlib.ml.contracts.converted import Converted, Sample
from benchlib.ml.contracts.loading import ImageTransform, Labels
from benchlib.ml.modalities.files import bundles
from benchlib.ml.modalities.files.bundles import Recipe, Sort
from benchlib.ml.modalities.images import image_size, items, pipeline, preparation

_MEDIA = "benchlib.ml.modalities.files.media"
_TRIED_BEFOREHAND = 4


def make_preparer(data: Converted, settings: Settings, make_own: Callable[..., Any] | None) -> Any:
    sorts, details = dict(data.details["parts"]), data.details
    if "own" in sorts.values():
        assert make_own
        return _tried(_OwnDecoder(settings["dataset.decode"], make_own, list(sorts)), data)
    if has_media := bool({"audio", "video"} & set(sorts.values())):
        importlib.import_module(_MEDIA)  # before any clock starts
    size = image_size(settings, data)
    if not make_own:
        transform = ImageTransform(size, **options_of(settings, "transform"))
        return Builtin(sorts, transform, Recipe(*details["recipe"]), details["lengths"], details["mask_modes"])
    if has_media:
        raise Unsupported("your transform takes images; for other work on audio or video, name it as `dataset.decode`")
    masks = [f"[{name!r}]" for name in details["mask_modes"]]
    return _tried(OwnTransform(sorts, preparation.make_transform(settings, size, make_own, Labels(), masks)), data)


def _tried(prepare: Callable[[Sample], Batch], data: Converted) -> Any:
    """The user's code is imported off the clock, and its results are seen to fit into one batch."""
    layouts = {}
    for index in range(min(_TRIED_BEFOREHAND, data.samples)):
        inputs = prepare(Sample(index, data.probe(index), 0)).inputs
        layouts[str(_shapes(inputs))] = bundles.note_in(data.probe(index)).row
    if len(layouts) > 1:
        raise _ragged(*list(layouts.items())[:2])
    return prepare


def _ragged(*layouts: tuple[Any, str]) -> Failure:
    found = " and ".join(f"{shapes} for {row}" for shapes, row in layouts)
    return Failure(f"your function gave the shapes {found}; cut, pad or scale all samples to one shape")


def _shapes(inputs: Any) -> Any:
    return {name: part.shape for name, part in inputs.items()} if isinstance(inputs, dict) else inputs.shape


def _batch(sample: Sample, parts: dict[str, Any]) -> Batch:
    return Batch(sample.id, parts if len(parts) > 1 else next(iter(parts.values())), sample.label)


@dataclass
class Builtin:
    """All of a sample's pictures get the window and the flip that are drawn for the first."""

    sorts: Mapping[str, Sort]
    transform: ImageTransform
    recipe: Recipe
    lengths: Mapping[str, int]
    mask_modes: Mapping[str, str]

    def __call__(self, sample: Sample) -> Batch:
        files = dict(zip(self.sorts, bundles.files_in(sample.data), strict=True))
        view = _View(self.transform, sample.id)
        parts = {name: self._decoded(name, files[name], view) for name in files if name not in self.mask_modes}
        parts |= {name: view.mask(pipeline.decode(files[name]), mode) for name, mode in self.mask_modes.items()}
        return _batch(sample, {name: parts[name] for name in files})

    def _decoded(self, name: str, file: bytes, view: "_View") -> Any:
        if self.sorts[name] == "image":
            return self._levels(view.pixels(pipeline.decode(file)))
        from benchlib.ml.modalities.files import media

        if self.sorts[name] == "audio":
            sound = np.zeros(self.lengths[name], np.float32)
            heard = media.waveform(file, self.recipe.sample_rate, len(sound))
            sound[: len(heard)] = heard
            return sound
        clip = np.zeros((self.recipe.frames, 3, self.transform.size, self.transform.size), np.uint8)
        for place, picture in enumerate(media.pictures(file, len(clip), self.recipe.frame_step)):
            clip[place] = view.pixels(picture)
        return self._levels(clip)

    def _levels(self, pixels: Any) -> Any:
        return pipeline.normalised(pixels) if self.transform.normalise else pixels


class _View:
    """One sample's window and flip. They are drawn from its id, so that the check can draw them again."""

    def __init__(self, transform: ImageTransform, sample_id: int) -> None:
        self._transform, self._drawn_for = transform, (0, 0)
        self._generator = random.Random(sample_id) if transform.is_random else None
        self._flip = bool(self._generator and transform.flip and self._generator.random() < 0.5)

    def pixels(self, image: Image.Image) -> Any:
        return pipeline.to_array(image, self._transform.size, self._window(image), self._flip)

    def mask(self, image: Image.Image, mode: str) -> Any:
        """Its nearest values, so that none is invented. A palette's indices are its values."""
        kept, side = self._window(image), self._transform.size
        if not (mode != "RGB" and image.mode in ("P", "1")):
            image = image if image.mode == mode else image.convert(mode)
        values = items.without_pil(image.resize((side, side), Image.Resampling.NEAREST, kept))
        values = values[..., ::-1] if self._flip else values
        return np.ascontiguousarray(values if mode == "RGB" else values[0], {"I": "i4", "F": "f4"}.get(mode, "u1"))

    def _window(self, image: Image.Image) -> pipeline.Window:
        """A picture of another resolution gets the same part of itself."""
        if self._drawn_for == (0, 0):
            self._drawn_for = image.size
            self._kept = pipeline.window(*image.size, self._transform.crop, self._generator)
        if image.size == self._drawn_for:
            return self._kept
        (left, top, right, bottom), (across, down), (width, height) = self._kept, self._drawn_for, image.size
        return left * width / across, top * height / down, right * width / across, bottom * height / down


@dataclass
class OwnTransform:
    """The user's transform, which takes the first image and the masks in one call."""

    sorts: Mapping[str, Sort]
    own: preparation.Own

    def __call__(self, sample: Sample) -> Batch:
        images = dict(zip(self.sorts, map(pipeline.decode, bundles.files_in(sample.data)), strict=True))
        masks = {name: images.pop(name) for name, sort in self.sorts.items() if sort == "mask"}
        parts = self.own.on_parts(images, masks)
        return _batch(sample, {name: _array(parts[name], self.own.reference) for name in self.sorts})


@dataclass
class _OwnDecoder:
    """The user's function of a dictionary that holds each file's bytes by its name."""

    reference: str
    load: Callable[[], Any]
    names: list[str]
    # The shapes of the first result, and its row.
    first: tuple[Any, str] | None = None

    @cached_property
    def function(self) -> Any:
        return self.load()

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker imports it again.
        return vars(_OwnDecoder(self.reference, self.load, self.names, self.first))

    def __call__(self, sample: Sample) -> Batch:
        function = self.function
        try:
            result = function(dict(zip(self.names, bundles.files_in(sample.data), strict=True)))
        except Exception as error:
            where = bundles.note_in(sample.data)
            raise Failure(f"{self.reference} failed on {where}: {type(error).__name__}: {error}") from error
        if not isinstance(result, Mapping):
            result = dict(enumerate(result if isinstance(result, tuple) else [result]))
        batch = _batch(sample, {str(name): _array(part, self.reference) for name, part in result.items()})
        shapes = _shapes(batch.inputs)
        self.first = self.first or (shapes, bundles.note_in(sample.data).row)
        if shapes != self.first[0]:  # the loader's own error would name no row
            raise _ragged(self.first, (shapes, bundles.note_in(sample.data).row))
        return batch


def _array(part: Any, reference: str) -> Any:
    values = np.asarray(items.without_pil(part))
    if values.dtype.kind not in "biufc":
        raise Unsupported(
            f"{reference} gave {type(part).__name__}; return an array of numbers, or a tuple or dictionary of them"
        )
    # torch takes neither a flipped view nor memory that it may not write to.
    return np.require(values, requirements=("C", "W"))
