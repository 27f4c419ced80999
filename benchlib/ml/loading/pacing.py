"""Cutting a loader's epochs into turns. A turn ends between two batches, and the workers are frozen where they are."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from benchlib.core.clock import time
from benchlib.core.turns import TurnStatus
from benchlib.measure.turns import Turns
from benchlib.ml.contracts.loading import Source

# A switch costs a loader with workers some 7 ms on its clock. Turns of 50 ms made it 14% slower than it is.
_TURN_SECONDS = 0.2
# A library may page in some of its code.
_NEGLIGIBLE_READ_BYTES = 1 << 20


class Pacer:
    def __init__(self, turns: Turns, source: Source, bound: int | None, epochs: int) -> None:
        batches = math.ceil((source.samples or 1) / (source.batch_size or 1))
        self._turns, self._expected, self._taken = turns, epochs * min(batches, bound or batches), 0
        self._due = time.perf_counter() + _TURN_SECONDS

    def in_turns(self, batches: Iterable[Any], gaps: dict[int, float]) -> Iterator[Any]:
        """An epoch's batches after its first. `gaps` gets the seconds away before each, by its place in the epoch."""
        self._taken += 1
        self._yield_if_due(1, gaps)
        for place, batch in enumerate(batches, 2):
            yield batch
            self._taken += 1
            self._yield_if_due(place, gaps)

    def _yield_if_due(self, place: int, gaps: dict[int, float]) -> None:
        if time.perf_counter() >= self._due:
            before = self._turns.away
            self._turns.wait(TurnStatus(min(self._taken / self._expected, 0.999)))
            gaps[place], self._due = self._turns.away - before, time.perf_counter() + _TURN_SECONDS

    def finish(self, read_bytes: int) -> None:
        objection = "the data did not stay in the page cache" if read_bytes > _NEGLIGIBLE_READ_BYTES else ""
        self._turns.wait(TurnStatus(1, objection=objection))
