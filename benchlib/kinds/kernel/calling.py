"""A call of an operator, and the tensors that it gives."""

import sys
from collections.abc import Callable, Mapping
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree, dlpack

from benchlib.core.contracts import Invalid
from benchlib.kinds.kernel.arguments import Arguments, shares_memory
from benchlib.ml.contracts.compute import Operation

Call = Callable[[], Any]
_NUMBERS = (bool, int, float, complex)


def make_call(operation: Operation, function: Callable[..., Any], given: Arguments, is_repeated: bool = False) -> Call:
    """For a backward pass the forward one is made now, and only the gradients are left to time."""
    if not operation.gradients:
        return partial(function, *given.args, **given.keywords)
    parts = _leaves(function(*given.args, **given.keywords))
    if not (outputs := [part for part in parts if isinstance(part, Tensor) and part.requires_grad]):
        raise Invalid("a backward pass needs a tensor that autograd can follow; return that, or time `forward`")
    wanted = [tensor for tensor in given.tensors if tensor.requires_grad]
    upstream = [_upstream(place, output.shape, output.device, output.dtype) for place, output in enumerate(outputs)]
    return partial(torch.autograd.grad, outputs, wanted, upstream, retain_graph=is_repeated)


@lru_cache(maxsize=4)
def _upstream(place: int, shape: torch.Size, device: torch.device, dtype: torch.dtype) -> Tensor:
    """Values that every precision holds exactly, so that the reference meets the same."""
    generator = torch.Generator(device).manual_seed(place)
    values = torch.randn([1 + dtype.is_complex, *shape], generator=generator, dtype=torch.float32, device=device)
    values.mul_(8).floor_().add_(0.5).div_(8)
    return (torch.complex(*values) if dtype.is_complex else values[0]).to(dtype)


def _leaves(result: Any) -> list[Any]:
    """Those of a mapping go by their keys, in whatever order it was filled."""
    if isinstance(result, Mapping):
        return _leaves([result[key] for key in sorted(result, key=str)])
    parts = _pytree.tree_leaves(result, lambda node: isinstance(node, Mapping))
    return [leaf for part in parts for leaf in (_leaves(part) if isinstance(part, Mapping) else [part])]


def types_in(result: Any) -> set[type]:
    return set(map(type, _pytree.tree_leaves(result)))


def finisher(result: Any) -> Callable[[Any], Any] | None:
    """What makes such a result whole, on the clock. Other libraries hand back arrays that they have yet to compute."""
    leaves = _pytree.tree_leaves(result)
    if any(hasattr(leaf, "block_until_ready") for leaf in leaves):
        finish: Callable[[Any], Any] = sys.modules["jax"].block_until_ready
        return finish
    is_plain = all(
        isinstance(leaf, (Tensor, *_NUMBERS)) or type(leaf).__module__ == "numpy" for leaf in leaves if leaf is not None
    )
    return None if is_plain else partial(_pytree.tree_map, lambda leaf: leaf if leaf is None else _as_tensor(leaf))


def tensors_given(operation: Operation, given: Arguments, result: Any) -> list[Tensor]:
    """Those that it was to write in place, and then the others that it returned."""
    written = [leaf.detach() for leaf in given.at(operation.outputs)]
    returned = [_as_tensor(leaf) for leaf in _leaves(result) if leaf is not None]
    if not (written or returned):
        raise Invalid("the operator returned nothing; return its result, or name what it writes to in `outputs`")
    return written + [tensor for tensor in returned if not shares_memory(tensor, written)]


def _as_tensor(part: Any) -> Tensor:
    if type(part) in (Tensor, torch.nn.Parameter):
        return Tensor.detach(part)
    if isinstance(part, Tensor):
        raise Invalid(
            f"the result is a {type(part).__name__}, which could put off its work until it is read; "
            "return a plain tensor"
        )
    if isinstance(part, _NUMBERS):
        return torch.tensor(part, dtype=torch.float64 if isinstance(part, float) else None)
    if not hasattr(part, "__dlpack__"):
        raise Invalid(f"the operator gave a {type(part).__name__}; return a tensor or array, or several")
    return dlpack.from_dlpack(part)


def result_of(operation: Operation, function: Callable[..., Any], given: Arguments) -> list[Tensor]:
    return tensors_given(operation, given, make_call(operation, function, given)())


def is_defined(operation: Operation, given: Arguments) -> bool:
    found = result_of(operation, operation.reference or operation.function, given.copy())
    return all(tensor.isfinite().all() for tensor in found)
