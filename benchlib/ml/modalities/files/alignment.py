"""Does the user's transform move a mask as it moves the image?

Its random steps cannot be repeated, so it is given a pattern as both image and mask. They must still agree afterwards.
"""

from typing import Any

import numpy as np
from PIL import Image

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.ml.modalities.files import bundles
from benchlib.ml.modalities.files.preparation import OwnTransform
from benchlib.ml.modalities.images import pipeline

_TRIES, _BLOCKS = 48, 16
# Two greys that stay apart under changes of colour, solarising included.
_DARK, _LIGHT = 20, 90
# Blur, noise and erased patches lower the correlation, but patterns that lie differently have next to none.
_LEAST_CORRELATION, _MOST_MISFITS = 0.25, 0.25
_CHECK = "masks follow images"


def check_alignment(prepare: OwnTransform, example: bytes, outcome: Outcome) -> None:
    files = dict(zip(prepare.sorts, map(pipeline.decode, bundles.files_in(example)), strict=True))
    first = next(name for name, sort in prepare.sorts.items() if sort == "image")
    masks = {name: files[name] for name, sort in prepare.sorts.items() if sort == "mask"}
    generator, correlations = np.random.default_rng(0), {name: list[float]() for name in masks}
    for _ in range(_TRIES):
        pattern = generator.integers(0, 2, (_BLOCKS, _BLOCKS), np.uint8)
        image = _like(files[first], np.where(pattern, _LIGHT, _DARK).astype(np.uint8), "RGB")
        try:
            moved = prepare.own.on_parts({first: image}, {n: _like(m, pattern, m.mode) for n, m in masks.items()})
        except Exception as error:  # it may look for values that only real masks have
            outcome.unchecked[_CHECK] = f"your transform raised {type(error).__name__} on a test pattern"
            return
        for name in masks:
            correlations[name] += _correlation(np.asarray(moved[first]), np.asarray(moved[name]))
    for name, found in correlations.items():
        if len(found) < _TRIES / 2:
            outcome.unchecked[_CHECK] = "a test pattern does not show in the results of your transform"
            return
        if (misfits := sum(correlation < _LEAST_CORRELATION for correlation in found)) > _MOST_MISFITS * len(found):
            raise Invalid(
                f"wrong masks: {prepare.own.reference} moved `{name}` otherwise than `{first}` in {misfits} of "
                f"{len(found)} tries; draw each crop and flip once, and apply it to both"
            )
    outcome.checks.append(_CHECK)


def _like(real: Image.Image, values: Any, mode: str) -> Image.Image:
    pattern = Image.fromarray(values.astype(bool) if mode == "1" else values)
    return pattern.resize(real.size, Image.Resampling.NEAREST).convert(mode)


def _correlation(image: Any, mask: Any) -> list[float]:
    """Empty where either is no picture, or is of one shade."""
    if not all(array.ndim in (2, 3) for array in (image, mask)):
        return []
    shades, values = _plane(image), _plane(mask)
    rows, columns = ((np.arange(new) + 0.5) * old // new for new, old in zip(values.shape, shades.shape, strict=True))
    shades = shades[rows.astype(int)[:, None], columns.astype(int)]
    # Other values than the pattern's, such as 255, are a filling that tells a loss to ignore it.
    kept = (values >= 0) & (values <= 1) if ((values > 0) & (values <= 1)).any() else np.ones(values.shape, bool)
    if not (np.ptp(shades[kept]) and np.ptp(values[kept])):
        return []
    # Ranks, so that a bright filling or patch does not outweigh the pattern.
    ranks = np.searchsorted(np.sort(shades[kept]), shades[kept])
    return [abs(float(np.corrcoef(ranks, values[kept])[0, 1]))]


def _plane(values: Any) -> Any:
    """Its first channel, whether channels come first or last."""
    if values.ndim == 3:
        values = values[0] if values.shape[0] <= values.shape[2] else values[..., 0]
    return values.astype(float)
