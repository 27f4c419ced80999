"""What a first step did, in a form that any framework can give and any other be held to."""

import math
from collections.abc import Iterable
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import Any

import numpy as np

from benchlib.core.contracts import Invalid
from benchlib.measure.errors import Error, error_of

# The length of the difference as a share of the reference's: of the outputs, and of the first update.
# The second is wide because one ReLU that rounding tips over changes a gradient by up to a few percent.
FLOAT32_OUTPUT, FLOAT32_UPDATE = 1e-4, 0.05
_VALUES_KEPT = 16_384
# Some true updates are zero, as that of a bias before a normalisation, or finer than float32 can add to the weight.
_SHARE_OF_TYPICAL_UPDATE = 0.05
_ROUNDING = float(np.finfo(np.float32).eps)


@dataclass
class Weights:
    """The same seeded places of each array."""

    sizes: list[int]
    values: list[Any]
    are_vectors: list[bool]

    @classmethod
    def of(cls, arrays: Iterable[Any]) -> "Weights":
        weights, random = cls([], [], []), np.random.default_rng(0)
        for array in arrays:
            places = random.integers(array.size, size=_VALUES_KEPT) if array.size > _VALUES_KEPT else slice(None)
            weights.are_vectors.append(array.ndim < 2)
            weights.sizes.append(int(array.size))
            weights.values.append(array.flat[places].astype(np.float64))
        return weights

    def layers(self, with_vectors: bool) -> list[slice]:
        """Each matrix, with the vectors that follow it. Alone, those may hold nothing but rounding."""
        starts = [place for place, is_vector in enumerate(self.are_vectors) if not (place and is_vector)]
        return [slice(start, end if with_vectors else start + 1) for start, end in pairwise([*starts, len(self.sizes)])]

    def joined(self, spans: list[slice]) -> "Weights":
        values = [np.concatenate(self.values[span]) for span in spans]
        return Weights([sum(self.sizes[span]) for span in spans], values, [False] * len(spans))

    @property
    def have_nan(self) -> bool:
        return any(np.isnan(array).any() for array in self.values)

    def equal(self, other: "Weights") -> bool:
        return all(map(np.array_equal, self.values, other.values))


@dataclass
class Evidence:
    before: Weights
    loss: float
    outputs: Any
    after: Weights
    # Where they are compared in place of the update.
    gradients: Weights | None = None

    def as_descent(self) -> "Evidence":
        """With the update that plain gradient descent would have made at a rate of 1."""
        if not self.gradients:
            return self
        moved = [
            weights - gradient for weights, gradient in zip(self.before.values, self.gradients.values, strict=True)
        ]
        return Evidence(self.before, self.loss, self.outputs, replace(self.before, values=moved))

    @property
    def updates(self) -> list[Any]:
        return [after - before for before, after in zip(self.before.values, self.after.values, strict=True)]

    def by_layer(self, layers: list[slice]) -> "Evidence":
        return Evidence(self.before.joined(layers), self.loss, self.outputs, self.after.joined(layers))


def verify_start(found: Evidence, reference: Evidence) -> None:
    ours, theirs = found.before, reference.before
    if ours.sizes != theirs.sizes:
        raise Invalid(
            f"it has {sum(ours.sizes):,} parameters in {len(ours.sizes)} arrays, "
            f"and the reference {sum(theirs.sizes):,} in {len(theirs.sizes)}"
        )
    if not ours.equal(theirs):
        raise Invalid("it did not start from the reference's weights; let torch's seed decide a model's first weights")


def output_differences(found: Evidence, reference: Evidence) -> dict[str, float]:
    if found.outputs.shape != reference.outputs.shape:
        raise Invalid(
            f"its outputs have the shape {found.outputs.shape}, and the reference's {reference.outputs.shape}"
        )
    pairs = {"outputs differ": (found.outputs, reference.outputs), "loss differs": (found.loss, reference.loss)}
    return {name: _error(ours, theirs).overall for name, (ours, theirs) in pairs.items()}


def output_difference(found: Evidence, reference: Evidence, allowed: float = FLOAT32_OUTPUT) -> float:
    differences = output_differences(found, reference)
    for name, difference in differences.items():
        if not difference <= allowed:
            raise Invalid(f"its first {name} from the reference's by {difference:.3%}, and {allowed:.2%} is allowed")
    return max(differences.values())


def update_differences(found: Evidence, reference: Evidence) -> list[float]:
    """Array by array: over the whole model, a wrong layer with small gradients would not show."""
    expected, differences = reference.updates, []
    typical = float(np.median([_length(update) / math.sqrt(update.size or 1) for update in expected]))
    for weights, ours, theirs in zip(reference.after.values, found.updates, expected, strict=True):
        floor = _SHARE_OF_TYPICAL_UPDATE * typical * math.sqrt(theirs.size)
        floor += _ROUNDING * _length(weights) / FLOAT32_UPDATE
        error = _error(ours, theirs)
        differences.append(error.distance / ((error.length + floor) or 1))
    return differences


def update_difference(found: Evidence, reference: Evidence, names: list[str], allowed: Any = FLOAT32_UPDATE) -> float:
    """The largest. `allowed` is one share, or one for each array."""
    differences = update_differences(found, reference)
    for name, difference, most in zip(names, differences, np.broadcast_to(allowed, len(names)), strict=True):
        if not difference <= most:
            excess = f"{difference:.1%}, and {most:.1%} is allowed"
            raise Invalid(f"its first update of {name} differs from the reference's by {excess}")
    return max(differences)


def overall_update_difference(found: Evidence, reference: Evidence) -> float:
    ours, theirs = (np.concatenate(evidence.updates) for evidence in (found, reference))
    return _error(ours, theirs).overall


def _error(ours: Any, theirs: Any) -> Error:
    return error_of(np.array(ours, np.float64), np.array(theirs, np.float64))


def _length(values: Any) -> float:
    return float(np.linalg.norm(np.asarray(values, np.float64).ravel()))
