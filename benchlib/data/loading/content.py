"""Are the delivered images and labels those of the source, put through the transform?"""

from dataclasses import replace
from statistics import median
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.core.loading import Sample, Steps
from benchlib.core.tasks import Outcome
from benchlib.data.loading import feeds
from benchlib.data.loading.checks import some
from benchlib.data.loading.opening import Opener
from benchlib.data.loading.tally import Delivery, Tally, as_array, dtype_name
from benchlib.data.loading.timing import Run, close
from benchlib.store.converted import LEADING_PROBES, Converted

_CHECKS = ("labels", "shape", "dtype", "pixels")
# Mean absolute difference of 255: room for another JPEG decoder's rounding, not for another image.
_PIXEL_TOLERANCE = 2.0
# Another resize filter moves edges, so such pixels are compared as the means of a coarse grid.
_COARSE_GRID, _COARSE_TOLERANCE = 4, 10.0
# The share that may fail even so: rounding a window by half a pixel changes a very thin image throughout.
_COARSE_MISFITS = 0.25
_BOX_TOLERANCE = 1.0
# With fewer images, fair random steps leave them all as they were too often.
_FEWEST_TO_JUDGE_RANDOMNESS = 24

Probed = dict[int, tuple[Any, Any]]


def verify_content(opener: Opener, run: Run, outcome: Outcome) -> None:
    source, epochs = run.source, [epoch.delivery for epoch in run.epochs]
    if not (epochs[0].ids and source.images and source.feed):
        why = "the samples are your own, with no reference" if epochs[0].ids else "the batches carry no ids"
        outcome.unchecked |= dict.fromkeys(_CHECKS, why)
        return
    reference = _Reference(opener, source.images, source.feed.steps)
    for epoch in epochs:
        _check_labels(epoch, reference)
    outcome.checks.append("labels")
    if not hasattr(example := reference.of(0).inputs, "shape"):
        outcome.unchecked |= dict.fromkeys(_CHECKS[1:], "your transform gives something else than one array")
        return
    for count, shape, dtype in (layout for epoch in epochs for layout in epoch.layouts):
        if shape != (count, *example.shape):
            raise Invalid(f"wrong shape: {count} ids came with inputs of {shape}, not {(count, *example.shape)}")
        if dtype != dtype_name(example):
            raise Invalid(f"wrong dtype: the inputs are {dtype}, not {dtype_name(example)}")
    outcome.checks += ["shape", "dtype"]
    _check_pixels(opener, [epoch.probed for epoch in epochs], reference, source.own_pixels, outcome)


class _Reference:
    """What the source's bytes give through Pillow, with the standard transform's random steps off."""

    def __init__(self, opener: Opener, data: Converted, steps: Steps | None) -> None:
        from benchlib.data.loading.preparation import Standard

        self.data, self.steps, self.labels = data, steps, data.labels()
        self._prepare = Standard(steps.steady(), data.most_boxes) if steps else feeds.make_transform(opener.task, data)

    def of(self, sample_id: int) -> Any:
        return self._prepare(Sample(sample_id, self.data.probe(sample_id), self.labels[sample_id]))

    def varies(self) -> bool:
        """Whether a user's transform has random steps, even ones that it seldom takes."""
        ids = sorted(self.data.probe_ids())
        firsts = [as_array(self.of(each).inputs) for each in ids]
        again = (zip(ids, firsts, strict=True) for _ in range(-(-256 // len(ids))))
        return any((as_array(self.of(each).inputs) != first).any() for pairs in again for each, first in pairs)

    def difference(self, sample_id: int, pixels: Any) -> Any:
        """On a scale of 255."""
        from benchlib.modalities.images.pipeline import denormalised

        expected = as_array(self.of(sample_id).inputs).astype(float)
        if self.steps and self.steps.normalise:
            return denormalised(expected) - denormalised(pixels)
        return (expected - pixels) * (1 if self.steps else 255 / (float(abs(expected).max()) or 1))


def _check_labels(epoch: Delivery, reference: _Reference) -> None:
    from benchlib.modalities.boxes.packing import unpack

    def is_right(sample_id: int, found: Any) -> bool:
        if not isinstance(label := reference.labels[sample_id], bytes):
            return bool(found == label)
        classes, found = unpack(label)[:, 4].tolist(), [each for each in found if each >= 0]
        return found == classes if reference.steps else set(found) <= set(classes)  # a user's crop may drop boxes

    if len(epoch.labels) != len(epoch.ids):
        raise Invalid(f"wrong labels: {len(epoch.ids)} samples came with {len(epoch.labels)} labels")
    if wrong := [each for each, found in zip(epoch.ids, epoch.labels, strict=True) if not is_right(each, found)]:
        raise Invalid(f"wrong labels: {len(wrong)} of {len(epoch.ids)} samples were mislabelled ({some(wrong)})")


def _check_pixels(opener: Opener, timed: list[Probed], reference: _Reference, coarse: bool, outcome: Outcome) -> None:
    steps, steady = reference.steps, timed
    if steps and steps.random:
        steady = [_with_random_steps_off(opener, reference.data, steps)]
    elif not steps and reference.varies():
        outcome.unchecked["pixels"] = "your transform has random steps, which benchlib cannot turn off"
        return
    differences = _compare([each for probed in steady for each in probed.items()], reference, coarse)
    if not differences:
        outcome.unchecked["pixels"] = "none of the sampled ids was delivered"
        return
    outcome.checks += ["pixels", *(["boxes"] if reference.data.most_boxes else [])]
    if coarse:
        outcome.metrics["pixel_difference"] = sum(differences) / len(differences)
    if steps and steps.random:
        _check_randomness(timed[0], reference, median(differences), outcome)


def _compare(probes: list[tuple[int, tuple[Any, Any]]], reference: _Reference, coarse: bool) -> list[float]:
    """Gives each image's mean absolute difference."""
    import torch

    differences, faults = [], []
    for sample_id, (pixels, boxes) in probes:
        difference = torch.tensor(reference.difference(sample_id, pixels))
        differences.append(float(difference.abs().mean()))
        judged = torch.nn.functional.adaptive_avg_pool2d(difference, _COARSE_GRID) if coarse else difference
        if not (error := float(judged.abs().mean())) <= (_COARSE_TOLERANCE if coarse else _PIXEL_TOLERANCE):
            faults.append(f"id {sample_id} differs by {error:.0f} of 255 from {reference.data.probes / str(sample_id)}")
        if boxes is not None and not abs(boxes - reference.of(sample_id).targets).max() <= _BOX_TOLERANCE:
            raise Invalid(f"wrong boxes: those of id {sample_id} do not lie where its objects do")
    if len(faults) > (_COARSE_MISFITS * len(probes) if coarse else 0):
        raise Invalid(f"wrong pixels: {len(faults)} of {len(probes)} sampled images; {faults[0]}")
    return differences


def _with_random_steps_off(opener: Opener, data: Converted, steps: Steps) -> Probed:
    """The first few samples through the same loader once more, off the clock."""
    task, ids = opener.task, range(min(LEADING_PROBES, data.samples))
    changes: dict[str, Any] = {"transform.crop": steps.steady().crop, "transform.flip": False}
    if not opener.own_loader:
        changes |= {"shuffle": False, "workers": 0, "batch_size": len(ids)}
    source = replace(opener, task=replace(task, settings=task.settings | changes), ids=ids).open()
    tally, count = Tally(source), 0
    for batch in source.epoch(0):
        if (count := count + tally.add(batch)) >= len(ids):
            break
    close(source)
    return tally.finish().probed


def _check_randomness(probed: Probed, reference: _Reference, usual: float, outcome: Outcome) -> None:
    """Leaving the random steps out would be less work."""
    # Only an image that a flip changes can tell.
    telling = [each for each in probed if _asymmetry(reference, each) > 2 * usual + _PIXEL_TOLERANCE]
    if len(telling) < _FEWEST_TO_JUDGE_RANDOMNESS:
        outcome.unchecked["random steps"] = f"fewer than {_FEWEST_TO_JUDGE_RANDOMNESS} sampled images could show them"
    elif all(abs(reference.difference(each, probed[each][0])).mean() <= 2 * usual + 1 for each in telling):
        raise Invalid("no random steps: every sampled image came as it does with the random crop and flip off")
    else:
        outcome.checks.append("random steps")


def _asymmetry(reference: _Reference, sample_id: int) -> float:
    mirrored = as_array(reference.of(sample_id).inputs)[..., ::-1]
    return float(abs(reference.difference(sample_id, mirrored)).mean())
