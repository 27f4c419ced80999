"""A kernel's reference in float64, its own error, and the verdict on a result.

A result may fill much of a card, so callers keep only its errors, and the reference is computed again where needed.
"""

import math
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import contextmanager
from functools import cache, cached_property, partial
from itertools import chain, islice
from operator import attrgetter
from statistics import median
from typing import Any

import torch
from torch import Tensor

from benchlib import devices
from benchlib.components import _generators
from benchlib.core.contracts import Failure, Invalid
from benchlib.core.devices import rounding_of
from benchlib.core.settings import Settings
from benchlib.kinds.kernel.arguments import Arguments, are_same, converted, is_float, marks_of, memory_of, result_of
from benchlib.measure.errors import Error, allowed_error, chunks, error_of
from benchlib.measure.ranks import Group
from benchlib.ml.contracts.compute import Operation

# The most by which one rounding changes a value. float32 gets 128 of its own, which a long sum in another order takes.
_GRAINS = {"float32": 2.0**-17, "float16": 2.0**-11, "bfloat16": 2.0**-8}
# Noise that is even over this share of a grain has the spread of real roundings.
_NOISE_SHARE = 0.7
_ROUNDINGS_ANEW = 8
# The largest of many errors is itself a matter of luck.
_WORST_ALLOWANCE = 2
_TELLS_LITTLE = 0.25
_OTHER_DRAWS, _YARDSTICKS_OF_EACH = 8, 2
_STRETCHES = 4096
_FLOAT32_HOLDS = 1e30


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
        if operation.has_convolutions and settings["tf32"] is None:  # which torch's default lets round to TF32
            self._precision = rounding_of(settings | {"tf32": True})
        self.worst = 0.0
        self.tells_little = self.is_random = False
        # Marks of the first inputs and of their result, kept until another result differs from it.
        self._first: tuple[list[Tensor], Sequence[Tensor]] | None = None
        self._has_varied = self._met_other_inputs = False

    @property
    def is_constant(self) -> bool:
        return self._met_other_inputs and not self._has_varied

    def right(self, given: Arguments) -> list[Tensor]:
        """In float64, unless the reference draws random numbers, since a seed gives other ones in each type."""
        return self._exact(given, _widened)

    def right_if_defined(self, given: Arguments) -> list[Tensor] | None:
        """A reference may refuse what lies outside its domain, or give NaN there."""
        try:
            right = self.right(given)
        except (RuntimeError, ValueError, AssertionError) as error:
            raise_if_out_of_memory(error)
            return None
        return right if is_within_domain(right) else None

    def plain(self, given: Arguments) -> list[Tensor]:
        """The reference at the trial's own precision."""
        with _generators.seeded(self._group.device), _as_asked(self._asked):
            return result_of(self._operation, self._reference, given)

    def errors(self, given: Arguments, found: Sequence[Tensor], right: Sequence[Tensor]) -> list[Error]:
        if (shapes := [tuple(out.shape) for out in found]) != (wanted := [tuple(out.shape) for out in right]):
            raise Invalid(f"the result has the shapes {shapes}, and the reference's has {wanted}")
        self._compare_with_first(given, right)
        return errors_of(found, right)

    def judge(self, given: Arguments, errors: list[Error], where: str = "", others: Iterable[Arguments] = ()) -> None:
        """`where` names unusual inputs, and `others` are more of their sort."""
        precision = self._coarsest(given)
        least = Error(_GRAINS[precision] / 4, _GRAINS[precision])  # about that of rounding the result alone
        own = [Error(0, 0, True) if error.is_exact else least for error in errors]
        # Each yardstick costs a call of the reference, and most results need none.
        yardsticks = chain(self._yardsticks(given, precision), self._yardsticks_of(others, errors, precision))
        while max(self._group.gather(_excess(errors, own, self._factor))) > 1:
            if (yardstick := next(yardsticks, None)) is None:
                name = "the reference" if self.is_random else "the float64 reference"
                complaint = _complaint(errors, own, precision, self._factor, name)
                raise Invalid(where + complaint + ("" if where else self._remedies()))
            if _is_finite(yardstick):
                own = _largest([own, yardstick])
            elif where:  # the precision cannot hold the result for such inputs
                return
        if not where:
            self.worst = max(self.worst, *(error.worst for error in errors))
            self.tells_little |= any(self._factor * error.typical > _TELLS_LITTLE for error in own)

    def _exact(self, given: Arguments, widen: Callable[[Tensor], Tensor]) -> list[Tensor]:
        if not self.is_random:
            with _generators.seeded(device := self._group.device), _default_type(torch.float64):
                before = _generators.state(device)
                result = result_of(self._operation, self._wide_reference, given.mapped(widen))
                self.is_random = _generators.state(device) != before
            if not self.is_random:
                return result
            del result
        return self.plain(given.mapped(lambda tensor: converted(widen(tensor), tensor.dtype)))

    def _compare_with_first(self, given: Arguments, right: Sequence[Tensor]) -> None:
        if self._has_varied:
            return
        outline = [*marks_of(right), *chain.from_iterable(map(_extremes, right))]
        marks, first = self._first = self._first or (marks_of(given.tensors), outline)
        self._met_other_inputs |= not are_same(marks, marks_of(given.tensors))
        is_alike = [out.shape for out in first] == [out.shape for out in outline]
        if not is_alike or any(error.worst > _GRAINS["float32"] for error in errors_of(outline, first)):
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

    def _yardsticks(self, given: Arguments, precision: str) -> Iterator[list[Error]]:
        """The reference's error at this precision, and how far its exact result moves on inputs rounded anew."""
        right = self.right(given)
        if precision != "float32":
            right = list(map(_narrowed, right))
        if any(error.typical > _GRAINS["float32"] for error in errors_of(self.right(given), right)):
            raise Failure("the reference gives other results for the same inputs; pass its random numbers in as inputs")
        try:
            plain = self.plain(given.copy())
        except RuntimeError as error:  # many of torch's functions lack the half precisions
            raise_if_out_of_memory(error)
            plain = list(right)
        types, errors = [output.dtype for output in plain], errors_of(plain, right)
        del plain
        yield errors
        rounded_anew = partial(_rounded_anew, _NOISE_SHARE * _GRAINS[precision])
        for _ in range(_ROUNDINGS_ANEW):
            yield list(map(error_of, self._exact(given, rounded_anew), right, types))

    def _yardsticks_of(self, others: Iterable[Arguments], errors: list[Error], precision: str) -> Iterator[list[Error]]:
        """Where terms cancel, a result can be small by chance, while an honest error stays as large as ever.

        The reference's error on like inputs therefore counts too, as a share of the result that is judged.
        """
        tries: list[list[Error]] = []
        for other in islice(others, _OTHER_DRAWS if _is_finite(errors) else 0):
            if len(self.right_if_defined(other) or ()) == len(errors):
                tries += filter(_is_finite, islice(self._yardsticks(other, precision), _YARDSTICKS_OF_EACH))
            del other  # before the next is drawn
        if tries:
            yield list(map(_as_share_of, errors, zip(*tries, strict=True)))


def raise_if_out_of_memory(error: Exception) -> None:
    """The CPU's allocator and some libraries raise a plain RuntimeError."""
    if isinstance(error, torch.OutOfMemoryError):
        raise error
    if any(words in str(error) for words in ("can't allocate memory", "out of memory", "STATUS_ALLOC_FAILED")):
        raise torch.OutOfMemoryError(str(error)) from error


def is_within_domain(right: list[Tensor]) -> bool:
    return not any(part.isnan().any() for output in right for (part,) in chunks(output.to_dense()))


def errors_of(found: Sequence[Tensor], right: Sequence[Tensor]) -> list[Error]:
    return [error_of(*pair) for pair in zip(found, right, strict=True)]


def _is_finite(errors: list[Error]) -> bool:
    return all(math.isfinite(error.worst) for error in errors)


def _as_share_of(judged: Error, others: Sequence[Error]) -> Error:
    """A result that is large by chance must not widen the tolerance, so none counts as larger than their median."""
    if judged.is_exact or not 0 < judged.length < math.inf:
        return Error(0, 0)
    usual = median(other.length for other in others)
    grown = [(other, min(other.length, usual) / judged.length) for other in others]
    return Error(max(by * other.typical for other, by in grown), max(by * other.worst for other, by in grown))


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


def _rounded_anew(reach: float, tensor: Tensor) -> Tensor:
    parts = [part for (part,) in chunks(memory_of(wide))] if is_float(wide := _widened(tensor)) else []
    # Zeros and small whole numbers, as in a mask, are exact in every precision.
    if any((part != part.round()).any() for part in parts):
        for part in parts:
            part.mul_(torch.empty_like(part).uniform_(1 - reach, 1 + reach, generator=_noise(part.device)))
    return wide


@cache
def _noise(device: torch.device) -> torch.Generator:
    """The global generators are seeded alike for each call of the reference, and show whether it draws from them."""
    return torch.Generator(device).manual_seed(0)


def _narrowed(output: Tensor) -> Tensor:
    """To measure the errors of a half precision, float32 is exact enough if it has the range."""
    if output.dtype != torch.float64 or output.layout != torch.strided or not output.numel():
        return output
    largest = max(float(part.abs().max()) for (part,) in chunks(output))
    return output.float() if 1 / _FLOAT32_HOLDS < largest < _FLOAT32_HOLDS else output


def _extremes(output: Tensor) -> Sequence[Tensor]:
    """Those of many stretches of it, which show a change that falls between its marks."""
    memory = memory_of(output)
    if not is_float(memory) or not (length := len(memory) // _STRETCHES):
        return ()
    return memory[: length * _STRETCHES].view(_STRETCHES, length).aminmax(dim=1)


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
