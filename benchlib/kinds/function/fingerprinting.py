"""Boiling a result down to a fingerprint that is small enough for a record."""

import hashlib
import marshal
import math
import random
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache
from itertools import chain, cycle, islice
from operator import mul
from statistics import median_low
from typing import Any

from benchlib.core.fingerprints import Field, Fingerprint
from benchlib.core.settings import digest
from benchlib.kinds.function.reading import Numbers, ResultReading

_MOST_SUMS, _MOST_GROUPS = 256, 64
_LONGEST_BATCH = 4096
_MOST_FIELDS = 512
# So few items may be the parts of one record. More are taken to be of one sort.
_FEW = 8
_BATCH = 1 << 16
# Primes, so that the weights do not keep step with the rows of an array.
_WEIGHTS, _MODULUS = 1021, 2**31 - 1


def fingerprint(value: Any) -> Fingerprint:
    reading, tally = ResultReading(value), _Tally()
    groups = reading.numbers
    if len(groups) > _MOST_GROUPS:
        groups = [Numbers((sum(map(_count, groups)),), [part for group in groups for part in group.parts])]
    sums = [pair for group in groups for pair in _sums(group, _MOST_SUMS // len(groups), tally)]
    return Fingerprint(
        outline=digest([reading.outline, tally.not_finite.hexdigest()]),
        types=tally.types.hexdigest()[:16],
        wholes=tally.wholes.hexdigest()[:16],
        sums=sums,
        tolerance=reading.tolerance,
        opaque=sorted(reading.opaque),
        unreadable=sorted(reading.unreadable),
        is_none=value is None,
        # The two parts of a complex number share their error.
        fields=[] if reading.has_complex else _fields([reading.tree]),
        orders={digest(list(reading.orders)): digest(list(reading.orders.values()))} if reading.orders else {},
        decimals={str(len(reading.decimals)): digest(reading.decimals)} if reading.decimals else {},
    )


class _Tally:
    """Notes what must be exact among the numbers: the whole ones, and where NaN and infinity stand."""

    def __init__(self) -> None:
        self.types, self.wholes, self.not_finite = hashlib.sha256(), hashlib.sha256(), hashlib.sha256()
        self._seen = 0

    def finite(self, batch: list[Any]) -> list[Any]:
        types, start, self._seen = set(map(type, batch)), self._seen, self._seen + len(batch)
        is_whole = [type(number) is int for number in batch] if len(types) > 1 else [int in types]
        self.types.update(bytes(is_whole))
        if int in types:
            self.wholes.update(marshal.dumps([number for number in batch if type(number) is int], 2))
        if all(map(math.isfinite, batch)):
            return batch
        places = [(place, number) for place, number in enumerate(batch, start) if not math.isfinite(number)]
        self.not_finite.update(repr(places).encode())
        return [number if math.isfinite(number) else 0.0 for number in batch]


def _sums(numbers: Numbers, most: int, tally: _Tally) -> Iterator[list[float]]:
    """For each stretch of the numbers: their sum under random weights, and the size that its error is a share of.

    Rounding errors mostly cancel in such a sum, and numbers that are wrong or out of order do not.
    """
    count, stream = _count(numbers), chain.from_iterable(numbers.pieces())
    length, stretches = -(-count // most), []
    for start in range(0, count, length or 1):
        total, norm, factors = 0.0, 0.0, cycle(_weights())
        for done in range(0, size := min(length, count - start), _LONGEST_BATCH):
            batch = tally.finite(list(islice(stream, min(_LONGEST_BATCH, size - done))))
            total, norm = total + sum(map(mul, batch, factors)), math.hypot(norm, *batch)
        stretches.append((total, norm))
    # A number that has cancelled to nearly nothing keeps the error of the others.
    typical = median_low([norm for _, norm in stretches if norm] or [0])
    for total, norm in stretches:
        if math.isfinite(total + norm + typical):
            yield [total, norm + typical]
        else:  # a record cannot hold it
            tally.not_finite.update(repr([total, norm]).encode())


def _count(numbers: Numbers) -> int:
    return math.prod(numbers.shape)


@dataclass(slots=True)
class _Sum:
    count: int = 0
    total: float = 0.0
    plain: float = 0.0
    norm: float = 0.0
    rounded: int = 0
    is_whole: bool = True

    def add(self, other: "_Sum") -> None:
        self.count += other.count
        self.total += other.total
        self.plain += other.plain
        self.norm = math.hypot(self.norm, other.norm)
        self.rounded += other.rounded
        self.is_whole &= other.is_whole


def _fields(tree: Any) -> list[Field]:
    """Those with the most numbers, each summed alone, so that a timestamp cannot hide an error beside it.

    A field is one place in all containers of a sort: a key of many dicts, a column, or a row.
    """
    walk = _Walk()
    sums = [walk.visit(tree, ()), *walk.sums.values()]
    largest = sorted((part for part in sums if part.count), key=lambda part: -part.count)[:_MOST_FIELDS]
    return list(map(_field, largest))


def _field(part: _Sum) -> Field:
    # A field that has cancelled to nearly nothing is measured against numbers of size 1.
    root = math.sqrt(part.count)
    totals, size = [part.total, part.plain / root], part.norm + root
    if not math.isfinite(sum(totals) + size):  # a record cannot hold it
        totals, size = [], 0.0
    return Field(totals, size, part.rounded % _MODULUS, part.is_whole)


class _Walk:
    def __init__(self) -> None:
        self.sums = defaultdict[tuple[object, ...], _Sum](_Sum)
        self._weights = cycle(_weights())
        self._factors = cycle(int(weight * 2**30) for weight in _weights())

    def visit(self, node: Any, place: tuple[object, ...]) -> _Sum:
        if isinstance(node, Numbers):
            return self._rectangle(node, place)
        whole = _Sum()
        for index, child in enumerate(node):
            if not isinstance(child, str):
                whole.add(part := self.visit(child, (*place, index if len(node) <= _FEW else None)))
                if len(node) <= _MOST_FIELDS:
                    self.sums[*place, index].add(part)
        return whole

    def _rectangle(self, numbers: Numbers, place: tuple[object, ...]) -> _Sum:
        whole, stream = _Sum(), chain.from_iterable(numbers.pieces())
        while batch := [number if math.isfinite(number) else 0.0 for number in islice(stream, _BATCH)]:
            weighted = list(map(mul, batch, self._weights))
            rounded = list(map(mul, map(round, batch), self._factors))
            for line, cut in _lines(numbers.shape, whole.count, len(batch)):
                self.sums[*place, line].add(_sum(batch[cut], weighted[cut], rounded[cut]))
            whole.add(_sum(batch, weighted, rounded))
        return whole


def _lines(shape: tuple[int, ...], start: int, length: int) -> Iterator[tuple[tuple[str, int], slice]]:
    """The columns and rows that cross a batch. A long vector has none."""
    count, sides = math.prod(shape), [side for side in shape if side > 1]
    if sides and sides[-1] <= (_MOST_FIELDS if sides[1:] else _FEW):
        for column in range(width := sides[-1]):
            yield ("column", column), slice((column - start) % width, None, width)
    if sides[1:] and sides[0] <= _MOST_FIELDS:
        size = count // sides[0]
        for row in range(start // size, -(-(start + length) // size)):
            yield ("row", row), slice(max(row * size - start, 0), (row + 1) * size - start)


def _sum(numbers: list[Any], weighted: list[float], rounded: list[int]) -> _Sum:
    is_whole = float not in map(type, numbers)
    return _Sum(len(numbers), sum(weighted), sum(numbers, 0.0), math.hypot(*numbers), sum(rounded), is_whole)


@cache
def _weights() -> list[float]:
    chance = random.Random(0)
    return [1.0, *(chance.choice((-1, 1)) * chance.uniform(0.5, 1) for _ in range(_WEIGHTS - 1))]
