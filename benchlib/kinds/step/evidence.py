"""What a first step did, in a form that any framework can give and any other be held to."""

import math
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchlib.core.contracts import Invalid

# The length of the difference as a share of the reference's: of the outputs, and of the first update.
# The second is wide because one ReLU that rounding tips over changes a gradient by up to a few percent.
TOLERANCES = {"float32": (1e-4, 0.05), "float16": (0.02, 0.3), "bfloat16": (0.1, 0.6)}
_VALUES_KEPT = 16_384
# Some true updates are zero, as that of a bias before a normalisation, or finer than float32 can add to the weight.
_SHARE_OF_TYPICAL_UPDATE = 0.05
_ROUNDING = float(np.finfo(np.float32).eps)


@dataclass
class Weights:
    """The same seeded places of each array."""

    sizes: list[int]
    values: list[Any]

    @classmethod
    def of(cls, arrays: Iterable[Any]) -> "Weights":
        weights, random = cls([], []), np.random.default_rng(0)
        for array in arrays:
            places = random.integers(array.size, size=_VALUES_KEPT) if array.size > _VALUES_KEPT else slice(None)
            weights.sizes.append(int(array.size))
            weights.values.append(array.flat[places].astype(np.float64))
        return weights

    @property
    def have_nan(self) -> bool:
        return any(np.isnan(each).any() for each in self.values)

    def equal(self, other: "Weights") -> bool:
        return all(map(np.array_equal, self.values, other.values))


@dataclass
class Evidence:
    before: Weights
    loss: float
    outputs: Any
    after: Weights

    @property
    def updates(self) -> list[Any]:
        return [after - before for before, after in zip(self.before.values, self.after.values, strict=True)]


def verify_start(found: Evidence, reference: Evidence) -> None:
    ours, theirs = found.before, reference.before
    if ours.sizes != theirs.sizes:
        raise Invalid(
            f"it has {sum(ours.sizes):,} parameters in {len(ours.sizes)} arrays, "
            f"and the reference {sum(theirs.sizes):,} in {len(theirs.sizes)}"
        )
    if not ours.equal(theirs):
        raise Invalid("it did not start from the reference's weights; let torch's seed decide a model's first weights")


def output_difference(found: Evidence, reference: Evidence, precision: str) -> float:
    if found.outputs.shape != reference.outputs.shape:
        raise Invalid(
            f"its outputs have the shape {found.outputs.shape}, and the reference's {reference.outputs.shape}"
        )
    allowed, differences = TOLERANCES[precision][0], []
    for name, ours, theirs in (
        ("outputs differ", found.outputs, reference.outputs),
        ("loss differs", found.loss, reference.loss),
    ):
        differences.append(_length(ours - theirs) / (_length(theirs) or 1))
        if not differences[-1] <= allowed:
            raise Invalid(
                f"its first {name} from the reference's by {differences[-1]:.3%}, and {allowed:.2%} is allowed"
            )
    return max(differences)


def update_difference(found: Evidence, reference: Evidence, precision: str, names: list[str]) -> float:
    """Array by array: over the whole model, a wrong layer with small gradients would not show."""
    allowed, worst = TOLERANCES[precision][1], 0.0
    sides = [reference.after.values, found.updates, reference.updates]
    if precision != "float32":  # there, rounding is all that a small gradient holds
        names, sides = ["the weights"], [[np.concatenate(side)] for side in sides]
    typical = float(np.median([_length(each) / math.sqrt(each.size or 1) for each in sides[-1]]))
    for name, weights, ours, theirs in zip(names, *sides, strict=True):
        floor = _SHARE_OF_TYPICAL_UPDATE * typical * math.sqrt(theirs.size) + _ROUNDING * _length(weights) / allowed
        difference = _length(ours - theirs) / ((_length(theirs) + floor) or 1)
        if not difference <= allowed:
            excess = f"{difference:.1%}, and {allowed:.0%} is allowed"
            raise Invalid(f"its first update of {name} differs from the reference's by {excess}")
        worst = max(worst, difference)
    return worst


def _length(values: Any) -> float:
    return float(np.linalg.norm(np.asarray(values, np.float64).ravel()))
