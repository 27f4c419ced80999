"""Whether a result is right: no further from float64's than some times the reference's own error."""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cached_property
from operator import attrgetter
from typing import Any, NamedTuple

import torch
from torch import Tensor

from benchlib import devices
from benchlib.components import _generators
from benchlib.core.contracts import Failure, Invalid
from benchlib.core.devices import rounding_of
from benchlib.core.settings import Settings
from benchlib.kinds.kernel.arguments import Arguments, are_same, converted, is_float, marks_of, memory_of, result_of
from benchlib.measure.ranks import Group
from benchlib.ml.contracts.compute import Operation

# How far a result lies from the right one.
# A result may be masked with such a value, which says nothing of the size of the others.
_MASKS_FROM = 1e4
_LIMITS_FROM = 1e300


class Error(NamedTuple):
    """Each value's error is a share of its own size plus the typical size. Of whole numbers, the share that differ."""

    typical: float
    worst: float
    is_exact: bool = False


def errors_of(found: Sequence[Tensor], right: Sequence[Tensor]) -> list[Error]:
    return [_error(*pair) for pair in zip(found, right, strict=True)]


def largest(tries: Iterable[Sequence[Error]]) -> list[Error]:
    """For each tensor of a result."""
    return [Error(*map(max, zip(*errors, strict=True))) for errors in zip(*tries, strict=True)]


def _error(found: Tensor, right: Tensor) -> Error:
    found, right = found.to_dense().to(right.device), right.to_dense()
    if not right.numel():
        return Error(0, 0)
    if not (right.is_floating_point() or right.is_complex()):
        share = (
            float((found.to(torch.float64 if found.is_floating_point() else found.dtype) != right).sum())
            / right.numel()
        )
        return Error(share, share, is_exact=True)
    wide = torch.complex128 if right.is_complex() or found.is_complex() else torch.float64
    right = right.to(wide)
    if found.is_floating_point() and not right.is_complex():  # a mask of the type's least value differs by type
        is_limit = right.isfinite() & (right.abs() > _LIMITS_FROM)
        right = torch.where(is_limit, right.sign() * torch.finfo(found.dtype).max, right)
    sizes = right.abs().nan_to_num_(0, 0, 0)
    top = float(sizes.max())
    usual = sizes[sizes < top] if top >= _MASKS_FROM else sizes
    typical = float(usual.norm()) / max(usual.numel(), 1) ** 0.5 or top or 1
    found = found.to(wide)
    is_right = (found == right) | (found.isnan() & right.isnan())
    shares = (found - right).abs().div_(sizes.add_(typical)).masked_fill_(is_right, 0)
    shares.nan_to_num_(torch.inf, torch.inf)
    return Error(float(shares.norm()) / shares.numel() ** 0.5, float(shares.max()))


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
        errors, precision = errors_of(found, right), self._coarsest(given)
        least = Error(_GRAINS[precision] / 4, _GRAINS[precision])  # about that of rounding the result alone
        own = [Error(0, 0, True) if error.is_exact else least for error in errors]
        # Each yardstick costs a call of the reference, and most results need none.
        yardsticks = self._yardsticks(given, right, precision)
        while max(self._group.gather(excess := _excess(errors, own))) > self._factor:
            if (yardstick := next(yardsticks, None)) is None:
                name = "the reference" if self.is_random else "the float64 reference"
                complaint = _complaint(errors, own, excess, precision, self._factor, name)
                raise Invalid(where + complaint + ("" if where else self._remedies()))
            if all(math.isfinite(error.worst) for error in yardstick):
                own = largest([own, yardstick])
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
        if not is_alike or any(error.worst > _GRAINS["float32"] for error in errors_of(right, first)):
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
        if any(error.typical > _GRAINS["float32"] for error in errors_of(self.right(given), right)):
            raise Failure("the reference gives other results for the same inputs; pass its random numbers in as inputs")
        try:
            plain = self.plain(given.copy())
        except (NotImplementedError, RuntimeError):  # many of torch's functions lack the half precisions
            plain = list(right)
        yield errors_of(plain, right)

        def rounded_anew(tensor: Tensor) -> Tensor:
            if is_float(wide := _widened(tensor)):
                memory, reach = memory_of(wide), _NOISE_SHARE * _GRAINS[precision]
                noise = torch.empty_like(memory).uniform_(-reach, reach)
                # Zeros and small whole numbers, as in a mask, are exact in every precision.
                memory.mul_(noise.add_(1) if (memory != memory.round()).any() else 1)
            return converted(wide, tensor.dtype) if self.is_random else wide

        for _ in range(_ROUNDINGS_ANEW):
            moved = self.right(given.mapped(rounded_anew))
            yield errors_of([output.to(like.dtype) for output, like in zip(moved, plain, strict=True)], right)


def _excess(errors: Sequence[Error], own: Sequence[Error]) -> float:
    pairs = [(error.typical, its.typical) for error, its in zip(errors, own, strict=True)]
    pairs += [(error.worst, _WORST_ALLOWANCE * its.worst) for error, its in zip(errors, own, strict=True)]
    return max(error / its if its else math.inf if error else 0 for error, its in pairs)


def _complaint(errors: list[Error], own: list[Error], excess: float, precision: str, factor: float, name: str) -> str:
    error, its = max(zip(errors, own, strict=True), key=lambda pair: _excess(pair[:1], pair[1:]))
    if error.is_exact:
        return f"{error.typical:.2%} of the result's whole numbers differ from {name}'s"
    if not math.isfinite(error.worst):
        return f"the result holds NaN or infinity where {name} does not, or was not written there"
    is_typical = error.typical > factor * its.typical
    subject, size = ("the result", error.typical) if is_typical else ("a value", error.worst)
    excess = error.typical / its.typical if is_typical else excess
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
