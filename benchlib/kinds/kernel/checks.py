"""A kernel's result against the same inputs in float64."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from benchlib.core.compute import Operation
from benchlib.core.contracts import Invalid
from benchlib.kinds.kernel.operation import make_call, tensors_in

# For each value, as a share of its own size plus the result's typical one.
TOLERANCES = {"float32": 2e-4, "float16": 0.02, "bfloat16": 0.15}


def widened(inputs: Sequence[Tensor]) -> list[Tensor]:
    return [each.detach().to(torch.float64, copy=True).requires_grad_(each.requires_grad) for each in inputs]


def difference(operation: Operation, wide_inputs: Sequence[Tensor], result: Any, precision: str) -> float:
    """The largest, or Invalid if it is too large."""
    assert operation.reference
    found = [each.clone() for each in tensors_in(result)]
    expected = tensors_in(make_call(operation.reference, wide_inputs)())
    if (shapes := [tuple(each.shape) for each in found]) != (wanted := [tuple(each.shape) for each in expected]):
        raise Invalid(f"the result has the shapes {shapes}, and the reference's has {wanted}")
    worst = float(torch.stack([_largest(*pair) for pair in zip(found, expected, strict=True)]).max())
    if not worst <= TOLERANCES[precision]:
        raise Invalid(
            f"a value differs from the float64 reference by {worst:.2g} of its size, "
            f"and {precision} allows {TOLERANCES[precision]:g}"
        )
    return worst


def _largest(found: Tensor, expected: Tensor) -> Tensor:
    expected = expected.double()
    typical = float(expected.norm()) / expected.numel() ** 0.5 or 1
    return found.to(expected).sub(expected).abs_().div_(expected.abs().add_(typical)).max()


def verify_device(result: Any, device: str) -> None:
    if strays := [each.device for each in tensors_in(result) if each.device.type != torch.device(device).type]:
        raise Invalid(f"the result lies on {strays[0]}, and the target is {device}; let the operator compute there")


def verify_finite(result: Any) -> None:
    if not all(each.isfinite().all() for each in tensors_in(result)):
        raise Invalid("the result holds NaN or infinity")
