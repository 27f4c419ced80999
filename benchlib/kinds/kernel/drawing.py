"""Arguments that no call has met yet."""

import math
from collections.abc import Callable, Iterator
from functools import partial
from itertools import count

import torch
from torch import Tensor

from benchlib.components import plugins
from benchlib.core.contracts import Failure
from benchlib.core.settings import Settings
from benchlib.kinds.kernel.arguments import Arguments, are_same, marks_of, shares_memory
from benchlib.kinds.kernel.calling import is_defined
from benchlib.ml.contracts.compute import Operation

Draw = Callable[[], Arguments]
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


def drawer(operation: Operation, settings: Settings, device: str, seed: int, is_own: bool) -> Draw:
    if operation.make_inputs:
        return _made(operation, seed)
    draws = (partial(_on_tapes, operation, settings, device, domain) for domain in _DOMAINS)
    for draw in (make() for make in draws):
        if not is_own or is_defined(operation, draw()):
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
