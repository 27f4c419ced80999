"""The arguments of one call, and copies of them."""

import ctypes
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import _pytree  # torch has no public way to walk the containers that libraries register

from benchlib.core.contracts import Failure

_MARKED_VALUES = 4096


class Arguments(NamedTuple):
    args: Sequence[Any]
    keywords: dict[str, Any]

    @property
    def tensors(self) -> list[Tensor]:
        return tensors_of(self)

    def mapped(self, change: Callable[[Tensor], Tensor]) -> "Arguments":
        """A tensor that is given twice stays one, and one that wants a gradient still does."""
        changed = {id(tensor): change(tensor.detach()).requires_grad_(tensor.requires_grad) for tensor in self.tensors}
        found: Arguments = _pytree.tree_map_only(Tensor, lambda tensor: changed[id(tensor)], self)
        return found

    def copy(self) -> "Arguments":
        return self.mapped(converted)

    def at(self, places: Sequence[int | str]) -> list[Tensor]:
        """The tensors in the arguments with these positions or keywords."""
        known: dict[int | str, Any] = dict([*enumerate(self.args), *self.keywords.items()])
        if unfit := [place for place in places if not tensors_of(known.get(place))]:
            fit = ", ".join(str(place) for place in known if tensors_of(known[place]))
            raise Failure(f"`outputs` names the argument {unfit[0]}, which holds no tensor; choose from {fit}")
        return tensors_of([known[place] for place in places])

    def besides(self, places: Sequence[int | str]) -> list[Tensor]:
        written = self.at(places)
        return [tensor for tensor in self.tensors if not shares_memory(tensor, written)]

    def with_own(self, places: Sequence[int | str]) -> "Arguments":
        """With copies of only these arguments."""
        written = self.at(places)
        return self.mapped(lambda tensor: converted(tensor) if shares_memory(tensor, written) else tensor)


def tensors_of(value: Any) -> list[Tensor]:
    return [leaf for leaf in _pytree.tree_leaves(value) if isinstance(leaf, Tensor)]


def is_float(tensor: Tensor) -> bool:
    """Eight-bit floats are taken as they are, like integers."""
    return tensor.is_floating_point() and tensor.element_size() > 1


def memory_of(tensor: Tensor) -> Tensor:
    """All from its first value to its last, with the gaps that its strides leave."""
    tensor = tensor.detach()
    if tensor.layout != torch.strided:
        return (tensor._values() if tensor.is_sparse else tensor.values()).flatten()
    span = 1 + sum((size - 1) * stride for size, stride in zip(tensor.shape, tensor.stride(), strict=True))
    return tensor.as_strided([span if tensor.numel() else 0], [1])


def converted(tensor: Tensor, dtype: torch.dtype | None = None, device: str | None = None) -> Tensor:
    """A copy with the same strides, which `Tensor.to` keeps only where they leave no gaps."""
    if tensor.layout != torch.strided:
        return tensor.to(device, dtype, copy=True)
    return memory_of(tensor).to(device, dtype, copy=True).as_strided(tensor.shape, tensor.stride())


def quiet_copy(tensor: Tensor) -> Tensor:
    """Without torch's threads, which would spin on afterwards and take cores from another library's."""
    if not tensor.is_cpu or tensor.layout != torch.strided or tensor.is_conj() or tensor.is_neg():
        return converted(tensor)
    copy = torch.empty_like(memory := memory_of(tensor))
    ctypes.memmove(copy.data_ptr(), memory.data_ptr(), memory.nbytes)
    return copy.as_strided(tensor.shape, tensor.stride())


def shares_memory(tensor: Tensor, others: Sequence[Tensor]) -> bool:
    def extent(view: Tensor) -> tuple[int, int]:
        memory = memory_of(view)
        return memory.data_ptr(), memory.data_ptr() + memory.nbytes

    start, end = extent(tensor)
    return any(start < other_end and other_start < end for other_start, other_end in map(extent, others))


def marks_of(tensors: Sequence[Tensor]) -> list[Tensor]:
    """Some values from all over each, which cost little to take however large it is."""
    return [memory[:: memory.numel() // _MARKED_VALUES | 1].clone() for memory in map(memory_of, tensors)]


def are_same(first: Sequence[Tensor], second: Sequence[Tensor]) -> bool:
    """Bit for bit, so that a NaN is itself."""
    ours, theirs = ([memory_of(tensor).resolve_conj().resolve_neg() for tensor in side] for side in (first, second))
    pairs = zip(ours, theirs, strict=True)
    return len(first) == len(second) and all(torch.equal(a.view(torch.uint8), b.view(torch.uint8)) for a, b in pairs)
