"""Are the delivered arrays those that the source's files give?"""

from functools import cache
from typing import Any

import numpy as np
from PIL import Image

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.ml.modalities import Probes, named_inputs
from benchlib.ml.modalities.files import bundles
from benchlib.ml.modalities.files.preparation import Builtin, OwnTransform
from benchlib.ml.modalities.images import pipeline

_TRIES, _BLOCKS = 48, 16
# Two greys that stay apart under changes of colour, solarising included.
_DARK, _LIGHT = 20, 90
# Blur, noise and erased patches lower the correlation, but patterns that lie differently have next to none.
_LEAST_CORRELATION, _MOST_MISFITS = 0.25, 0.25
_CHECK = "masks follow images"
_CHECKS = {"image": "pixels", "mask": "masks", "audio": "audio", "video": "frames", "own": "content"}
# Of the largest value. Both sides run the same code, so this is only room for sums in another order.
_FLOAT_TOLERANCE = 1e-4
# Enough calls to show a random step that the user's code seldom takes.
_CALLS_TO_SEE_RANDOMNESS = 128


def _check_alignment(prepare: OwnTransform, example: bytes, outcome: Outcome) -> None:
    """Does the user's transform move a mask as it moves the image?

    Its random steps cannot be repeated, so it is given a pattern as both. They must still agree afterwards.
    """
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


def check_content(probes: Probes, outcome: Outcome) -> None:
    sorts = dict(probes.data.details["parts"])
    expected = cache(lambda sample_id: named_inputs(probes.expected(sample_id).inputs))
    delivered = [(id_, named_inputs(inputs)) for epoch in probes.epochs for id_, (inputs, _) in epoch.items()]
    if isinstance(probes.prepare, OwnTransform) and "mask" in sorts.values():
        _check_alignment(probes.prepare, probes.data.probe(0), outcome)
    varying = set() if isinstance(probes.prepare, Builtin) else _varying(probes, expected)
    for name in expected(0):
        sort = "own" if "own" in sorts.values() else sorts.get(name) or next(iter(sorts.values()))
        if name in varying or not delivered:
            why = f"your code gives other `{name}` at each call" if delivered else "no sampled id was delivered"
            outcome.unchecked[_CHECKS[sort]] = why
            continue
        if wrong := [(id_, parts[name]) for id_, parts in delivered if not _same(parts[name], expected(id_)[name])]:
            (sample_id, found), count = wrong[0], f"{len(wrong)} of {len(delivered)} sampled"
            raise Invalid(
                f"wrong {_CHECKS[sort]}: `{name}` differs from its source in {count}; that of id {sample_id}, from "
                f"{bundles.note_in(probes.data.probe(sample_id))}, {_fault(sort, found, expected(sample_id)[name])}"
            )
        outcome.checks.append(_CHECKS[sort])
    outcome.checks = [check for check in dict.fromkeys(outcome.checks) if check not in outcome.unchecked]


def _varying(probes: Probes, expected: Any) -> set[str]:
    ids, names = sorted(probes.data.probe_ids()), set[str]()
    for sample_id in ids * -(-_CALLS_TO_SEE_RANDOMNESS // len(ids)):
        again = named_inputs(probes.expected(sample_id).inputs)
        names |= {name for name in again if not _same(again[name], expected(sample_id)[name])}
        if names == set(again):
            break
    return names


def _same(found: Any, expected: Any) -> bool:
    if found.shape != expected.shape or expected.dtype.kind not in "fc":
        return np.array_equal(found, expected)
    scale = np.abs(expected[np.isfinite(expected)]).max(initial=0)
    return np.allclose(found, expected, rtol=0, atol=_FLOAT_TOLERANCE * scale, equal_nan=True)


def _fault(sort: str, found: Any, expected: Any) -> str:
    if sort in ("image", "mask", "video") and _same(found[..., ::-1], expected):
        return "is mirrored"
    if sort == "video":
        place = next(place for place in range(len(found)) if not _same(found[place], expected[place]))
        twin = next((other for other in range(len(found)) if _same(found[place], expected[other])), None)
        return f"has {'another picture' if twin is None else f'frame {twin}'} in the place of frame {place}"
    differing = f"differs in {np.mean(found != expected):.1%} of its values"
    return f"{differing}; is it at another rate?" if sort == "audio" else differing
