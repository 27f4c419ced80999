"""Are the delivered pixels those of the source, put through the transform?"""

from collections.abc import Callable, Mapping
from statistics import median
from typing import Any

import torch

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.ml.modalities import Probed, Probes
from benchlib.ml.modalities.images.pipeline import denormalised

# Mean absolute difference of 255: room for another JPEG decoder's rounding, not for another image.
_PIXEL_TOLERANCE = 2.0
# Another resize filter moves edges, so such pixels are compared as the means of a coarse grid.
_COARSE_GRID, _COARSE_TOLERANCE = 4, 10.0
# The share that may fail even so: rounding a window by half a pixel changes a very thin image throughout.
_COARSE_MISFITS = 0.25
# With fewer images, fair random steps leave them all as they were too often.
_FEWEST_TO_JUDGE_RANDOMNESS = 24


def check_pixels(probes: Probes, outcome: Outcome, of_targets: Mapping[str, Callable[..., None]] | None = None) -> None:
    """`of_targets` names further checks, each of which is given an id, its target and the expected one."""
    is_random = probes.standard and probes.standard.is_random
    if not probes.standard and _varies(probes):
        outcome.unchecked["pixels"] = "your transform has random steps, which benchlib cannot turn off"
        return
    epochs = [probes.without_random_steps()] if is_random else probes.epochs
    if not (delivered := [probe for epoch in epochs for probe in epoch.items()]):
        outcome.unchecked["pixels"] = "none of the sampled ids was delivered"
        return
    for check in (of_targets or {}).values():
        for sample_id, (_, target) in delivered:
            check(sample_id, target, probes.expected(sample_id).targets)
    differences = _compare(delivered, probes)
    outcome.checks += ["pixels", *(of_targets or {})]
    if probes.own_pixels:
        outcome.metrics["pixel_difference"] = sum(differences) / len(differences)
    if is_random:
        _check_randomness(probes.epochs[0], probes, median(differences), outcome)


def _varies(probes: Probes) -> bool:
    """Whether a user's transform has random steps, even ones that it seldom takes."""
    firsts = {id_: probes.expected(id_).inputs for id_ in sorted(probes.data.probe_ids())}
    again = [*firsts] * -(-256 // len(firsts))
    return any((probes.expected(id_).inputs != firsts[id_]).any() for id_ in again)


def _difference(probes: Probes, sample_id: int, pixels: Any) -> Any:
    """On a scale of 255."""
    expected = probes.expected(sample_id).inputs.astype(float)
    if probes.standard and probes.standard.normalise:
        return denormalised(expected) - denormalised(pixels)
    return (expected - pixels) * (1 if probes.standard else 255 / (float(abs(expected).max()) or 1))


def _compare(delivered: list[tuple[int, tuple[Any, Any]]], probes: Probes) -> list[float]:
    """Gives each image's mean absolute difference."""
    differences, faults, coarse = [], [], probes.own_pixels
    for sample_id, (pixels, _) in delivered:
        difference = torch.tensor(_difference(probes, sample_id, pixels))
        differences.append(float(difference.abs().mean()))
        judged = torch.nn.functional.adaptive_avg_pool2d(difference, _COARSE_GRID) if coarse else difference
        if not (error := float(judged.abs().mean())) <= (_COARSE_TOLERANCE if coarse else _PIXEL_TOLERANCE):
            faults.append(f"id {sample_id} differs by {error:.0f} of 255 from {probes.data.probes / str(sample_id)}")
    if len(faults) > (_COARSE_MISFITS * len(delivered) if coarse else 0):
        raise Invalid(f"wrong pixels: {len(faults)} of {len(delivered)} sampled images; {faults[0]}")
    return differences


def _check_randomness(probed: Probed, probes: Probes, usual: float, outcome: Outcome) -> None:
    """Leaving the random steps out would be less work."""
    # Only an image that a flip changes can tell.
    least = 2 * usual + _PIXEL_TOLERANCE
    mirrored = ((id_, probes.expected(id_).inputs[..., ::-1]) for id_ in probed)
    telling = [id_ for id_, pixels in mirrored if abs(_difference(probes, id_, pixels)).mean() > least]
    if len(telling) < _FEWEST_TO_JUDGE_RANDOMNESS:
        outcome.unchecked["random steps"] = f"fewer than {_FEWEST_TO_JUDGE_RANDOMNESS} sampled images could show them"
    elif all(abs(_difference(probes, id_, probed[id_][0])).mean() <= 2 * usual + 1 for id_ in telling):
        raise Invalid("no random steps: every sampled image came as it does with the random crop and flip off")
    else:
        outcome.checks.append("random steps")
