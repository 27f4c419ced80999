"""The checks of a kernel: results against float64's, from timed calls and from inputs that are meant to show faults."""

import ctypes
import itertools
import math
import random
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property, partial
from operator import attrgetter
from typing import Any

import torch
from torch import Tensor

from benchlib import devices
from benchlib.components import _generators
from benchlib.core.clock import time
from benchlib.core.contracts import Failure, Invalid
from benchlib.core.devices import rounding_of
from benchlib.core.settings import Settings
from benchlib.kinds.kernel.arguments import (
    Arguments,
    are_same,
    converted,
    is_float,
    marks_of,
    memory_of,
    result_of,
    shares_memory,
)
from benchlib.kinds.kernel.passes import CHANGES_INPUTS, DeviceClock, Passes
from benchlib.measure.clock import synchronised_clock
from benchlib.measure.errors import Error, allowed_error, error_of
from benchlib.measure.memos import Timer, find_saving
from benchlib.measure.ranks import Group
from benchlib.ml.contracts.compute import Operation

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
_FEWEST_SAMPLES, _SECONDS_OF_SAMPLES, _SHARE_IF_VETTED = 3, 0.1, 0.2
# glibc's M_PERTURB, and the value with which it sets every bit of new memory: NaN in all types of float.
_PERTURB, _ALL_BITS = -6, 0x100
# The most by which one rounding changes a value. float32 gets 128 of its own, which a long sum in another order takes.
_GRAINS = {"float32": 2.0**-17, "float16": 2.0**-11, "bfloat16": 2.0**-8}
# Noise that is even over this share of a grain has the spread of real roundings.
_NOISE_SHARE = 0.7
_ROUNDINGS_ANEW = 8
# The largest of many errors is itself a matter of luck.
_WORST_ALLOWANCE = 2
_TELLS_LITTLE = 0.25


def arithmetic() -> dict[Any, str]:
    """How torch may round inside float32 operators."""
    parts = (attrgetter(name)(torch.backends) for dev in devices.known().values() for name in dev.rounding_switches)
    return {part: part.fp32_precision for part in parts}


class Referee:
    """All ranks call it together, since a collective's reference needs them all."""

    def __init__(self, operation: Operation, settings: Settings, group: Group, asked: dict[Any, str]) -> None:
        """`asked` is the arithmetic before the user's code could change it."""
        assert operation.reference
        self._operation, self._reference, self._group, self._asked = operation, operation.reference, group, asked
        self._factor, self._precision = settings["error_factor"], rounding_of(settings)
        self.worst = 0.0
        self.tells_little = self.is_random = False
        # The first result with marks of its inputs, kept until another result differs from it.
        self._first: tuple[list[Tensor], Sequence[Tensor]] | None = None
        self._has_varied = self._met_other_inputs = False

    @property
    def is_constant(self) -> bool:
        return self._met_other_inputs and not self._has_varied

    def right(self, given: Arguments) -> list[Tensor]:
        """In float64, unless the reference draws random numbers, since a seed gives other ones in each type."""
        if not self.is_random:
            with _generators.seeded(device := self._group.device), _default_type(torch.float64):
                before = _generators.state(device)
                result = result_of(self._operation, self._wide_reference, given.mapped(_widened))
                self.is_random = _generators.state(device) != before
        return self.plain(given.copy()) if self.is_random else result

    def plain(self, given: Arguments) -> list[Tensor]:
        """The reference at the trial's own precision."""
        with _generators.seeded(self._group.device), _as_asked(self._asked):
            return result_of(self._operation, self._reference, given)

    def judge(self, given: Arguments, found: Sequence[Tensor], right: Sequence[Tensor], where: str = "") -> None:
        """`where` names unusual inputs."""
        if (shapes := [tuple(out.shape) for out in found]) != (wanted := [tuple(out.shape) for out in right]):
            raise Invalid(f"the result has the shapes {shapes}, and the reference's has {wanted}")
        self._compare_with_first(given, right)
        errors, precision = _errors_of(found, right), self._coarsest(given)
        least = Error(_GRAINS[precision] / 4, _GRAINS[precision])  # about that of rounding the result alone
        own = [Error(0, 0, True) if error.is_exact else least for error in errors]
        # Each yardstick costs a call of the reference, and most results need none.
        yardsticks = self._yardsticks(given, right, precision)
        while max(self._group.gather(_excess(errors, own, self._factor))) > 1:
            if (yardstick := next(yardsticks, None)) is None:
                name = "the reference" if self.is_random else "the float64 reference"
                complaint = _complaint(errors, own, precision, self._factor, name)
                raise Invalid(where + complaint + ("" if where else self._remedies()))
            if all(math.isfinite(error.worst) for error in yardstick):
                own = _largest([own, yardstick])
            elif where:  # the precision cannot hold the result for such inputs
                return
        if not where:
            self.worst = max(self.worst, *(error.worst for error in errors))
            self.tells_little |= any(self._factor * error.typical > _TELLS_LITTLE for error in own)

    def _compare_with_first(self, given: Arguments, right: Sequence[Tensor]) -> None:
        if self._has_varied:
            return
        marks, first = self._first = self._first or (marks_of(given.tensors), right)
        self._met_other_inputs |= not are_same(marks, marks_of(given.tensors))
        is_alike = [out.shape for out in first] == [out.shape for out in right]
        if not is_alike or any(error.worst > _GRAINS["float32"] for error in _errors_of(right, first)):
            self._first, self._has_varied = None, True

    def _remedies(self) -> str:
        random = "; the reference draws random numbers, so draw the same ones in the same order, or pass them as inputs"
        weights = "; the model's constant weights, such as a norm's, were varied, which `vary_inputs: false` turns off"
        return random * self.is_random + weights * self._operation.has_varied_weights

    @cached_property
    def _wide_reference(self) -> Callable[..., Any]:
        return self._operation.widen() if self._operation.widen else self._reference

    def _coarsest(self, given: Arguments) -> str:
        """`make_inputs` may choose its own types."""
        names = {str(tensor.dtype).removeprefix("torch.") for tensor in given.tensors} & _GRAINS.keys()
        return max([self._precision, *names], key=_GRAINS.__getitem__)

    def _yardsticks(self, given: Arguments, right: Sequence[Tensor], precision: str) -> Iterator[list[Error]]:
        """The reference's error at this precision, and how far its exact result moves on inputs rounded anew."""
        if any(error.typical > _GRAINS["float32"] for error in _errors_of(self.right(given), right)):
            raise Failure("the reference gives other results for the same inputs; pass its random numbers in as inputs")
        try:
            plain = self.plain(given.copy())
        except (NotImplementedError, RuntimeError):  # many of torch's functions lack the half precisions
            plain = list(right)
        yield _errors_of(plain, right)

        def rounded_anew(tensor: Tensor) -> Tensor:
            if is_float(wide := _widened(tensor)):
                memory, reach = memory_of(wide), _NOISE_SHARE * _GRAINS[precision]
                noise = torch.empty_like(memory).uniform_(-reach, reach)
                # Zeros and small whole numbers, as in a mask, are exact in every precision.
                memory.mul_(noise.add_(1) if (memory != memory.round()).any() else 1)
            return converted(wide, tensor.dtype) if self.is_random else wide

        for _ in range(_ROUNDINGS_ANEW):
            moved = self.right(given.mapped(rounded_anew))
            yield _errors_of([output.to(like.dtype) for output, like in zip(moved, plain, strict=True)], right)


def _errors_of(found: Sequence[Tensor], right: Sequence[Tensor]) -> list[Error]:
    return [error_of(*pair) for pair in zip(found, right, strict=True)]


def _largest(tries: Iterable[Sequence[Error]]) -> list[Error]:
    """For each tensor of a result."""
    return [Error(*map(max, zip(*errors, strict=True))) for errors in zip(*tries, strict=True)]


def _excess(errors: Sequence[Error], own: Sequence[Error], factor: float) -> float:
    """The largest multiple of what is allowed."""
    pairs = []
    for error, its in zip(errors, own, strict=True):
        pairs.append((error.typical, allowed_error(its.typical, factor)))
        pairs.append((error.worst, allowed_error(_WORST_ALLOWANCE * its.worst, factor)))
    return max(error / its if its else math.inf if error else 0 for error, its in pairs)


def _complaint(errors: list[Error], own: list[Error], precision: str, factor: float, name: str) -> str:
    error, its = max(zip(errors, own, strict=True), key=lambda pair: _excess(pair[:1], pair[1:], factor))
    if error.is_exact:
        return f"{error.typical:.2%} of the result's whole numbers differ from {name}'s"
    if not math.isfinite(error.worst):
        return f"the result holds NaN or infinity where {name} does not, or was not written there"
    is_typical = error.typical > allowed_error(its.typical, factor)
    subject, size = ("the result", error.typical) if is_typical else ("a value", error.worst)
    excess = error.typical / its.typical if is_typical else error.worst / (_WORST_ALLOWANCE * its.worst)
    return (
        f"{subject} differs from {name} by {size:.2g} of its size, "
        f"which is {excess:,.{int(excess < 10)}f} times the reference's own error in {precision}, "
        f"and `error_factor` allows {factor:g}"
    )


def _widened(tensor: Tensor) -> Tensor:
    wide = torch.float64 if is_float(tensor) else torch.complex128 if tensor.is_complex() else None
    return converted(tensor, wide)


@contextmanager
def _default_type(dtype: torch.dtype) -> Iterator[None]:
    """For the tensors that a reference makes itself."""
    before = torch.get_default_dtype()
    torch.set_default_dtype(dtype)
    try:
        yield
    finally:
        torch.set_default_dtype(before)


@contextmanager
def _as_asked(asked: dict[Any, str]) -> Iterator[None]:
    """An operator that lets all of torch round more must not widen its own tolerance."""
    changed = {part: value for part, value in arithmetic().items() if value != asked[part]}
    for part in changed:
        part.fp32_precision = asked[part]
    try:
        yield
    finally:
        for part, value in changed.items():
            part.fp32_precision = value


def verify_device(found: list[Tensor], device: str) -> None:
    if strays := [out.device for out in found if out.dim() and out.device.type != torch.device(device).type]:
        raise Invalid(f"the result lies on {strays[0]}, and the target is {device}; let the operator compute there")


def verify_finite(found: list[Tensor]) -> None:
    if not all(output.isfinite().all() for output in found):
        raise Invalid("the result holds NaN or infinity")


def verify_samples(passes: Passes, referee: Referee, is_own_code: bool, is_vetted: bool) -> None:
    """The latest come first, since the earliest may be of the warm-up."""
    deadline = time.perf_counter() + _SECONDS_OF_SAMPLES * (_SHARE_IF_VETTED if is_vetted else 1)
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
        verify_finite(found)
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
    """For calls that were timed on the same inputs."""
    lot = random.Random(0)

    def timer(given: Arguments) -> Timer:
        return lambda: passes.clock([passes.call_of(given.with_own(passes.operation.outputs))], None)

    scaled = partial(_varied, lambda values, _: lot.uniform(0.5, 1) * values)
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
        if is_float(poisoned := (other := given.copy()).at(outputs)[place]):
            poisoned.fill_(torch.nan)
            places += [] if any(error.worst > 1e-9 for error in _errors_of(referee.right(other), right)) else [place]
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
