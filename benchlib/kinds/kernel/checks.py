"""The checks of a kernel: results against float64's, from timed calls and from inputs that are meant to show faults."""

import ctypes
import itertools
import random
from collections.abc import Iterator
from contextlib import contextmanager

import torch
from torch import Tensor

from benchlib.components import _generators
from benchlib.core.clock import time
from benchlib.core.contracts import Failure, Invalid
from benchlib.kinds.kernel.arguments import Arguments, are_same, converted, is_float, memory_of, shares_memory
from benchlib.kinds.kernel.passes import CHANGES_INPUTS, DeviceClock, Passes, Sample
from benchlib.kinds.kernel.referee import Referee, errors_of, is_within_domain, raise_if_out_of_memory
from benchlib.kinds.kernel.variations import Change, changes_for, varied
from benchlib.measure.clock import synchronised_clock
from benchlib.measure.errors import Error, chunks
from benchlib.measure.memos import Timer, find_saving

_CALLS_OF_HOLD = 100
_FEWEST_SAMPLES, _SECONDS_OF_SAMPLES, _SHARE_IF_VETTED = 3, 0.1, 0.2
# glibc's M_PERTURB, and the value with which it sets every bit of new memory: NaN in all types of float.
_PERTURB, _ALL_BITS = -6, 0x100


def verify_device(found: list[Tensor], device: str) -> None:
    if strays := [out.device for out in found if out.dim() and out.device.type != torch.device(device).type]:
        raise Invalid(f"the result lies on {strays[0]}, and the target is {device}; let the operator compute there")


def verify_finite(found: list[Tensor]) -> None:
    if not all(part.isfinite().all() for output in found for (part,) in chunks(output)):
        raise Invalid("the result holds NaN or infinity")


def verify_samples(passes: Passes, referee: Referee, is_own_code: bool, is_vetted: bool) -> bool:
    """Whether the reference is defined for any. The latest come first, since the earliest may be of the warm-up.

    It uses them up, so that their results are freed before the reference's own error is measured.
    """
    seconds = _SECONDS_OF_SAMPLES * (_SHARE_IF_VETTED if is_vetted else 1)
    compared: list[tuple[Arguments, list[Error]]] = []

    def has_time(done: int) -> bool:
        return done < _FEWEST_SAMPLES or time.perf_counter() < deadline

    try:
        deadline = time.perf_counter() + seconds
        while passes.samples and has_time(len(compared)) and (is_own_code or not compared):
            compared += _compared(referee, passes.samples.pop())
        passes.samples.clear()
        deadline = time.perf_counter() + seconds
        for done, (given, errors) in enumerate(compared):
            if has_time(done):
                referee.judge(given, errors)
    except Invalid as fault:
        raise Invalid(f"in a timed call, {fault}") from None
    finally:
        passes.samples.clear()
    return bool(compared)


def _compared(referee: Referee, sample: Sample) -> list[tuple[Arguments, list[Error]]]:
    right = _right_or_why(referee, sample.given)
    return [(sample.given, referee.errors(*sample, right))] if is_within_domain(right) else []


def verify_usual(passes: Passes, referee: Referee | None) -> int:
    """Gives the bytes of the declared outputs that it has no need to read."""
    given = passes.draw()
    found, is_view = _watched_call(passes, given, only_written := _only_written(passes, referee, given))
    if not referee:
        verify_finite(found)
        return 0
    if not (compared := _compared(referee, Sample(given, found))):
        raise Failure("the reference's result holds NaN; let `make_inputs` give values for which it is defined")
    unread = sum(found[place].nbytes for place in only_written)
    del found
    referee.judge(*compared[0])
    if is_view and not _gives_view(referee, given.copy(), passes):
        raise Invalid("the result is a view of an input, which leaves the copying to its reader; return a new tensor")
    return unread


def verify_varied(passes: Passes, referee: Referee) -> bool:
    """Whether the reference is defined for any of them."""
    changes = changes_for(passes.operation, passes.draw())
    try:
        return sum(_verify_changed(passes, referee, *named) for named in changes.items()) > 0
    except Invalid as fault:
        raise Invalid(
            f"{fault}; if it is meant only for inputs like the timed ones, set `vary_inputs: false`"
        ) from None


def _verify_changed(passes: Passes, referee: Referee, name: str, change: Change) -> bool:
    draws = (passes.draw().mapped(change) for _ in itertools.count())
    if (right := referee.right_if_defined(given := next(draws))) is None:
        return False
    errors = referee.errors(given, _watched_call(passes, given, [])[0], right)
    del right
    referee.judge(given, errors, f"on inputs {name}, ", draws)
    return True


def verify_not_remembered(passes: Passes) -> None:
    """For calls that were timed on the same inputs."""
    lot = random.Random(0)

    def timer(given: Arguments) -> Timer:
        return lambda: passes.clock([passes.call_of(given.with_own(passes.operation.outputs))], None)

    def scaled(tensor: Tensor) -> Tensor:
        factor = lot.uniform(0.5, 1)
        return varied(lambda values, _: factor * values, tensor)

    if saving := find_saving((timer(passes.draw().mapped(scaled)) for _ in itertools.count()), timer(passes.draw())):
        raise Invalid(f"the operator remembers its results: on new inputs {saving}")


def _watched_call(passes: Passes, usual: Arguments, poisoned: list[int]) -> tuple[list[Tensor], bool]:
    """On a copy of the arguments, with NaN in new memory. Gives the result, and whether that is a view of them."""
    operation, given = passes.operation, usual.copy()
    written, read = given.at(operation.outputs), given.besides(operation.outputs)
    for place in poisoned:
        memory_of(written[place]).view(torch.uint8).fill_(0xFF)
    with _generators.seeded(passes.clock.device), _poisoning():
        call = passes.call_of(given)
        if isinstance(passes.clock, DeviceClock):
            _set_traps(passes.clock, read, passes.result_bytes)
        found = passes.found_in(given, call())
        kept = list(map(converted, found))
    if not are_same(read, usual.besides(operation.outputs)):
        raise Invalid(CHANGES_INPUTS)
    if not are_same(kept, found):
        raise Invalid(
            "the result changed after the call had returned; wait for its threads and streams before returning"
        )
    return kept, any(shares_memory(output, read) for output in found)


def _set_traps(clock: DeviceClock, read: list[Tensor], result_bytes: list[int]) -> None:
    """The inputs get their values behind a hold, so work on a stream that does not wait for this one finds NaN."""
    floats = [memory_of(tensor).data for tensor in read if is_float(tensor) and not tensor.is_cpu]
    copies = [tensor.clone() for tensor in floats]
    for tensor in floats:
        tensor.fill_(torch.nan)
    # A GPU's allocator hands out the blocks that fit best, so it gives the operator those that it gave here.
    blocks = [torch.full([size], 0xFF, dtype=torch.uint8, device=clock.device) for size in 2 * result_bytes]
    del blocks
    synchronised_clock()
    clock.hold(_CALLS_OF_HOLD)
    for tensor, copy in zip(floats, copies, strict=True):
        tensor.copy_(copy)
        copy.fill_(torch.nan)


@contextmanager
def _poisoning() -> Iterator[None]:
    ctypes.CDLL(None).mallopt(_PERTURB, _ALL_BITS)
    try:
        yield
    finally:
        ctypes.CDLL(None).mallopt(_PERTURB, 0)


def _only_written(passes: Passes, referee: Referee | None, given: Arguments) -> list[int]:
    """Those of the declared outputs that the reference fills whole, whatever they held."""
    outputs = passes.operation.outputs
    if not (referee and outputs):
        return []
    right, places = _right_or_why(referee, given), []
    for place in range(len(given.at(outputs))):
        if is_float(poisoned := (other := given.with_own(outputs)).at(outputs)[place]):
            poisoned.fill_(torch.nan)
            places += [] if any(error.worst > 1e-9 for error in errors_of(referee.right(other), right)) else [place]
    return places


def _right_or_why(referee: Referee, given: Arguments) -> list[Tensor]:
    try:
        return referee.right(given)
    except RuntimeError as error:
        raise_if_out_of_memory(error)
        cause = str(error).partition("\n")[0]
        raise Failure(f"the reference fails on float64 inputs ({cause}); write it with plain torch operators") from None


def _gives_view(referee: Referee, given: Arguments, passes: Passes) -> bool:
    return any(shares_memory(output, given.besides(passes.operation.outputs)) for output in referee.plain(given))
