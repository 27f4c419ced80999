"""Counting the floating-point operations in torch's matrix products and convolutions."""

import math
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch.utils.flop_counter import FlopCounterMode, flop_registry

_ATEN = torch.ops.aten


def counted_flops(call: Callable[[], object], is_backward: bool = False) -> int:
    """The fused kernels of recurrent layers and attention hide their products, so they are switched off.

    With `is_backward`, activations that are computed again do not count.
    """
    formulas = _FORMULAS
    if is_backward:
        formulas = {operator: _unless_recomputed(formula) for operator, formula in (flop_registry | _FORMULAS).items()}
    fast_path = torch.backends.mha.get_fastpath_enabled()
    torch.backends.mha.set_fastpath_enabled(False)
    with (
        torch.backends.mkldnn.flags(enabled=False, allow_tf32=None),
        torch.backends.cudnn.flags(enabled=False),
        torch.nn.attention.sdpa_kernel(torch.nn.attention.SDPBackend.MATH),
        FlopCounterMode(display=False, custom_mapping=formulas) as counter,
    ):
        call()
    torch.backends.mha.set_fastpath_enabled(fast_path)
    return int(counter.get_total_flops())


def _unless_recomputed(formula: Callable[..., int]) -> Callable[..., int]:
    """A backward pass turns gradients on only to repeat a part of the forward pass."""

    def count(*shapes: Any, out_shape: Any, **more: Any) -> int:
        return 0 if torch.is_grad_enabled() else formula(*shapes, out_val=out_shape, **more)

    return count


def _convolution_backward(
    outputs: Sequence[int], inputs: Sequence[int], filters: Sequence[int], *rest: Any, **_: Any
) -> int:
    """torch's own formula forgets a convolution's groups, and overcounts a depthwise one many times."""
    transposed, wanted = rest[4], rest[7]
    places = math.prod((inputs if transposed else outputs)[2:])
    return 2 * inputs[0] * places * math.prod(filters) * sum(wanted[:2])


_FORMULAS: dict[Any, Any] = {
    _ATEN.convolution_backward: _convolution_backward,
    _ATEN.mv: lambda matrix, *_, **__: 2 * math.prod(matrix),
    _ATEN.dot: lambda vector, *_, **__: 2 * math.prod(vector),
}
