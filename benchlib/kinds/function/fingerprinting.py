"""Boiling a result down to a fingerprint that is small enough for a record."""

import hashlib
import marshal
import math
from collections.abc import Iterator
from itertools import chain, cycle, islice
from operator import mul
from statistics import median_low
from typing import Any

from benchlib.core.fingerprints import Fingerprint
from benchlib.core.settings import digest
from benchlib.kinds.function.fields import fields, weights
from benchlib.kinds.function.reading import Numbers, ResultReading

_MOST_SUMS, _MOST_GROUPS = 256, 64
_LONGEST_BATCH = 4096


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
        fields=[] if reading.has_complex else fields([reading.tree]),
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
        total, norm, factors = 0.0, 0.0, cycle(weights())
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
