"""The arguments of a call, fresh ones that no call has met yet, and the tensors that it gives."""

import ctypes
import math
import sys
from collections.abc import Callable, Iterator, Mapping, Sequence
from functools import lru_cache, partial
from itertools import count
from typing import Any, NamedTuple

import torch
from torch import Tensor
from torch.utils import (
    _pytree,  # torch has no public way to walk the containers that libraries register
    dlpack,
)

from benchlib.components import plugins
from benchlib.core.contracts import Failure, Invalid
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Operation

_MARKED_VALUES = 4096
_NUMBERS = (bool, int, float, complex)
# The first of these on which the reference is defined is the one that is timed.
_DOMAINS: list[Callable[[Tensor], Tensor]] = [
    lambda values: values,
    lambda values: values.abs_().add_(0.1),
    lambda values: values.uniform_(0.05, 0.95),
    lambda values: values.abs_().add_(1.1),
]
# As torch aligns a new tensor.
_CPU_STEP_BYTES, _GPU_STEP_BYTES = 64, 512
_LEAST_STEPS = 1 << 14

Call = Callable[[], Any]
# Gives arguments that no call has met yet.
Draw = Callable[[], "Arguments"]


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


def _is_defined(operation: Operation, given: Arguments) -> bool:
    found = result_of(operation, operation.reference or operation.function, given.copy())
    return all(tensor.isfinite().all() for tensor in found)


def drawer(operation: Operation, settings: Settings, device: str, seed: int, is_own: bool) -> Draw:
    if operation.make_inputs:
        return _made(operation, seed)
    draws = (partial(_on_tapes, operation, settings, device, domain) for domain in _DOMAINS)
    for draw in (make() for make in draws):
        if not is_own or _is_defined(operation, draw()):
            return draw
    raise Failure(
        "the result holds NaN or infinity for normal, positive, small and large inputs alike; "
        "give the kernel `make_inputs` in place of `shapes`"
    )


def _made(operation: Operation, seed: int) -> Draw:
    make, seeds = operation.make_inputs, count(seed * 1_000_003 % 2**31)
    assert make

    def draw() -> Arguments:
        plugins.seed_libraries(next(seeds))
        return Arguments(*make())

    marks = marks_of((first := draw()).tensors)
    second, outputs = draw(), operation.outputs
    if not are_same(marks, marks_of(first.tensors)):  # it draws into the same tensors
        return lambda: draw().copy()
    keeps_an_output = any(shares_memory(output, second.tensors) for output in first.at(outputs))
    return (lambda: draw().with_own(outputs)) if keeps_an_output else draw


def _on_tapes(operation: Operation, settings: Settings, device: str, domain: Callable[[Tensor], Tensor]) -> Draw:
    def fill(place: int, length: int) -> Tensor:
        if place in operation.indices:
            return torch.randint(operation.indices[place], [length], device=device)
        values = torch.empty(length, dtype=getattr(torch, settings["precision"]), device=device)
        return domain(values.normal_(0, operation.spreads[place] if operation.spreads else 1))

    tapes = []
    for place, shape in enumerate(operation.shapes):
        is_last = settings["memory_format"] == "channels_last" and len(shape) == 4
        form = torch.empty(shape, device="meta", memory_format=torch.channels_last if is_last else None)
        strides = form.T.contiguous().T.stride() if place in operation.transposed else form.stride()
        tapes.append(_windows(partial(fill, place), shape, strides, place in operation.gradients))

    def draw() -> Arguments:
        return Arguments([next(tape) for tape in tapes], {})

    return (lambda: draw().with_own(operation.outputs)) if operation.outputs else draw


def _windows(
    fill: Callable[[int], Tensor], shape: tuple[int, ...], strides: tuple[int, ...], wants_gradient: bool
) -> Iterator[Tensor]:
    """Each lies a step further along a tape of random values, since drawing them anew takes longer than most calls."""
    size, probe = math.prod(shape), fill(1)
    step = (_CPU_STEP_BYTES if probe.is_cpu else _GPU_STEP_BYTES) // probe.element_size()
    slack = max(_LEAST_STEPS * step, size // 16)
    while True:
        tape = fill(size + slack)
        for offset in range(0, slack, step):
            window = tape.as_strided(shape, strides, offset)
            yield window.detach().requires_grad_() if wants_gradient else window
        del tape, window
