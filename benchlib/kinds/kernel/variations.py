"""Unusual inputs, which show faults that the timed ones hide."""

import math
from collections.abc import Callable
from functools import partial

import torch
from torch import Tensor

from benchlib.kinds.kernel.arguments import Arguments, converted, is_float, memory_of
from benchlib.measure.errors import chunks
from benchlib.ml.contracts.compute import Operation

Change = Callable[[Tensor], Tensor]
_LONGEST_TAIL, _FEW_INDICES = 20, 16
# Each takes some of an input's values, and the input's root mean square.
_VARIATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "30 times as large": lambda values, size: 30 * values,
    "100 times as small": lambda values, size: values / 100,
    "with a positive mean": lambda values, size: values + 3 * size,
    "with a negative mean": lambda values, size: values - 3 * size,
    "with both signs and long tails": lambda values, size: values * _long_tailed(values),
}


def changes_for(operation: Operation, usual: Arguments) -> dict[str, Change]:
    """By the words that describe the changed inputs."""
    changes: dict[str, Change] = {name: partial(varied, vary) for name, vary in _VARIATIONS.items()}
    if operation.indices:  # drawn evenly from a large table, they seldom meet
        changes["with few different indices"] = lambda x: converted(x) if is_float(x) else x % _FEW_INDICES
    if any(map(_is_constant_vector, usual.tensors)):
        changes["with other values in a constant vector"] = _spread_if_constant
    return changes


def varied(vary: Callable[[Tensor, float], Tensor], tensor: Tensor) -> Tensor:
    """Zeros, infinities and tensors of whole numbers may be masks or padding, on which an operator can rely."""
    memory = memory_of(copy := converted(tensor))
    memory = torch.view_as_real(memory) if memory.is_complex() else memory
    parts = [part for (part,) in chunks(memory)] if is_float(memory) else []
    if any(_finite(part).frac().any() for part in parts):
        size = math.hypot(*(float(_finite(part).norm()) for part in parts)) / memory.numel() ** 0.5
        for part in parts:
            changed = vary(values := _finite(part), size).to(part.dtype)
            part.copy_(torch.where((values != 0) & changed.isfinite(), changed, part))
    return copy


def _finite(part: Tensor) -> Tensor:
    return part.double().nan_to_num(0, 0, 0)


def _is_constant_vector(tensor: Tensor) -> bool:
    """As a norm's weight and bias are before any training."""
    is_vector = is_float(tensor) and tensor.layout == torch.strided and tensor.dim() == 1 and len(tensor) > 1
    return is_vector and bool((tensor == tensor[0]).all())


def _spread_if_constant(tensor: Tensor) -> Tensor:
    memory = memory_of(copy := converted(tensor))
    if _is_constant_vector(tensor):
        memory.add_(torch.empty_like(memory).uniform_(0.25, 1))
    return copy


def _long_tailed(like: Tensor) -> Tensor:
    return torch.empty_like(like).cauchy_().clamp_(-_LONGEST_TAIL, _LONGEST_TAIL)
