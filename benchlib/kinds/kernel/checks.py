"""The checks of a kernel: of results that were timed, and of calls on inputs that are meant to show faults."""

import ctypes
import random
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import torch
from torch import Tensor

from benchlib.components import _generators
from benchlib.core.clock import time
from benchlib.core.contracts import Failure, Invalid
from benchlib.kinds.kernel.arguments import Arguments, are_same, converted, is_float, memory_of, shares_memory
from benchlib.kinds.kernel.passes import CHANGES_INPUTS, DeviceClock, Passes
from benchlib.kinds.kernel.referee import Referee, errors_of
from benchlib.measure.clock import synchronised_clock

_LONGEST_TAIL, _FEW_INDICES = 20, 16
_CALLS_OF_HOLD = 100
# Each takes an input's values and their root mean square.
_VARIATIONS: dict[str, Callable[[Tensor, float], Tensor]] = {
    "30 times as large": lambda values, size: 30 * values,
    "100 times as small": lambda values, size: values / 100,
    "with a positive mean": lambda values, size: values + 3 * size,
    "with a negative mean": lambda values, size: values - 3 * size,
    "with both signs and long tails": lambda values, size: values * _long_tailed(values),
}
_FEWEST_SAMPLES, _SECONDS_OF_SAMPLES = 3, 0.1
_LEAST_REMEMBERED_GAIN, _LEAST_REMEMBERED_SECONDS, _REMEMBERING_TRIES = 3, 2e-5, 7
# glibc's M_PERTURB, and the value with which it sets every bit of new memory: NaN in all types of float.
_PERTURB, _ALL_BITS = -6, 0x100


def verify_device(found: list[Tensor], device: str) -> None:
    if strays := [out.device for out in found if out.dim() and out.device.type != torch.device(device).type]:
        raise Invalid(f"the result lies on {strays[0]}, and the target is {device}; let the operator compute there")


def verify_samples(passes: Passes, referee: Referee, is_own_code: bool) -> None:
    """The latest come first, since the earliest may be of the warm-up."""
    deadline = time.perf_counter() + _SECONDS_OF_SAMPLES
    for count, (given, found) in enumerate(reversed(passes.samples), 1):
        if _is_within_domain(right := referee.right(given)):
            try:
                referee.judge(given, found, right)
            except Invalid as fault:
                raise Invalid(f"in a timed call, {fault}") from None
        if not is_own_code or (count >= _FEWEST_SAMPLES and time.perf_counter() > deadline):
            return


def verify_usual(passes: Passes, referee: Referee | None) -> int:
    """Gives the bytes of the declared outputs that it has no need to read."""
    given = passes.draw()
    found, is_view = _watched_call(passes, given, only_written := _only_written(passes, referee, given))
    if not referee:
        if not all(output.isfinite().all() for output in found):
            raise Invalid("the result holds NaN or infinity")
        return 0
    if not _is_within_domain(right := _right_or_why(referee, given)):
        raise Failure("the reference's result holds NaN; let `make_inputs` give values for which it is defined")
    referee.judge(given, found, right)
    if is_view and not _gives_view(referee, given.copy(), passes):
        raise Invalid("the result is a view of an input, which leaves the copying to its reader; return a new tensor")
    return sum(found[place].nbytes for place in only_written)


def verify_varied(passes: Passes, referee: Referee) -> None:
    changes: dict[str, Callable[[Tensor], Tensor]] = {
        name: partial(_varied, vary) for name, vary in _VARIATIONS.items()
    }
    if passes.operation.indices:  # drawn evenly from a large table, they seldom meet
        changes["with few different indices"] = lambda x: converted(x) if is_float(x) else x % _FEW_INDICES
    if any(map(_is_constant_vector, passes.draw().tensors)):
        changes["with other values in a constant vector"] = _spread_if_constant
    for name, change in changes.items():
        given = passes.draw().mapped(change)
        try:
            right = referee.right(given)
        except torch.OutOfMemoryError:
            raise
        except (RuntimeError, ValueError, AssertionError):  # a reference may refuse what lies outside its domain
            continue
        if _is_within_domain(right):
            try:
                referee.judge(given, _watched_call(passes, given, [])[0], right, f"on inputs {name}, ")
            except Invalid as fault:
                raise Invalid(
                    f"{fault}; if it is meant only for inputs like the timed ones, set `vary_inputs: false`"
                ) from None


def verify_not_remembered(passes: Passes) -> None:
    """For calls that were timed on the same inputs. The first of each three warms the code."""
    usual, tries, lot = passes.draw(), [], random.Random(0)
    for _ in range(_REMEMBERING_TRIES):
        given = passes.draw().mapped(partial(_varied, lambda values, _: lot.uniform(0.5, 1) * values))
        calls = [passes.call_of(arguments.with_own(passes.operation.outputs)) for arguments in (usual, given, given)]
        tries.append([passes.clock([call], None) for call in calls])
    _, new, again = map(min, zip(*tries, strict=True))
    if new > _LEAST_REMEMBERED_GAIN * again + _LEAST_REMEMBERED_SECONDS:
        raise Invalid(f"the operator remembers its results: it is {new / again:.0f} times as fast on inputs it has met")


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
        if is_float(poisoned := (other := given.copy()).at(outputs)[place]):
            poisoned.fill_(torch.nan)
            places += [] if any(error.worst > 1e-9 for error in errors_of(referee.right(other), right)) else [place]
    return places


def _right_or_why(referee: Referee, given: Arguments) -> list[Tensor]:
    try:
        return referee.right(given)
    except torch.OutOfMemoryError:
        raise
    except RuntimeError as error:
        cause = str(error).partition("\n")[0]
        raise Failure(f"the reference fails on float64 inputs ({cause}); write it with plain torch operators") from None


def _gives_view(referee: Referee, given: Arguments, passes: Passes) -> bool:
    return any(shares_memory(output, given.besides(passes.operation.outputs)) for output in referee.plain(given))


def _is_within_domain(right: list[Tensor]) -> bool:
    return not any(output.to_dense().isnan().any() for output in right)


def _varied(vary: Callable[[Tensor, float], Tensor], tensor: Tensor) -> Tensor:
    """Zeros, infinities and tensors of whole numbers may be masks or padding, on which an operator can rely."""
    memory = memory_of(copy := converted(tensor))
    memory = torch.view_as_real(memory) if memory.is_complex() else memory
    if is_float(memory) and (values := memory.double().nan_to_num(0, 0, 0)).frac().any():
        varied = vary(values, float(values.norm()) / values.numel() ** 0.5).to(memory.dtype)
        memory.copy_(torch.where((values != 0) & varied.isfinite(), varied, memory))
    return copy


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
