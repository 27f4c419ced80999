"""Is the work quicker on inputs that it has met? A trial repeats its calls, so that would pass for speed."""

import random
import sys
from collections.abc import Callable, Iterable
from functools import cached_property
from statistics import median
from typing import NamedTuple

from benchlib.core.clock import time

# The name of the check.
NEW_INPUTS = "new inputs"
# A saving exceeds one of these pairs of a share and seconds.
_SAVINGS = ((0.1, 500e-6), (0.5, 20e-6))
# Neither the processor's caches nor an input's own explain a saving of this factor, so it is beyond doubt.
_SURE_FACTOR, _SURE_TRIES = 5, 7
# A saving scores 1, and none -2. Even if noise made every other try a saving, 1 trial in 15,000 would be accused.
_SAVING, _NO_SAVING, _ACCUSED, _CLEARED = 1, -2, 20, -6
# From then on any score below 0 clears the work, since long calls are costly and vary little.
_PATIENCE_SECONDS = 1
_SWEPT_BYTES, _SORTED_VALUES = 64 << 20, 20_000

# Makes one call, and gives its seconds.
Timer = Callable[[], float]


class Saving(NamedTuple):
    new: float
    again: float

    def __str__(self) -> str:
        return f"the first call takes {1e6 * self.new:,.1f} µs, and the same again {1e6 * self.again:,.1f} µs"


def find_saving(
    fresh: Iterable[Timer], met: Callable[[], object] = int, only_sure: bool = False, least_seconds: float = 20e-6
) -> Saving | None:
    """Each of `fresh` is called some times, on inputs that are new at its first call. `met` calls on older ones.

    `only_sure` is for inputs that may fill caches of their own unseen, as a string keeps its hash.
    """
    lot, processor, tries = random.Random(0), _Processor(), list[Saving]()
    score, are_all_sure, sweeps, deadline = 0, True, False, time.perf_counter() + _PATIENCE_SECONDS
    for timer in fresh:
        met()  # making inputs has taken the memory that the last call freed, and pushed its code out of the caches
        new, again = _first_and_later(timer, processor.forget if sweeps else int, lot)
        is_sure = new > _SURE_FACTOR * again and new - again > least_seconds
        saves = is_sure or (not only_sure and any(new - again > max(share * new, least) for share, least in _SAVINGS))
        are_all_sure &= is_sure
        if saves and not (is_sure or sweeps):  # sweeping is slow, so it waits until there is something to explain
            sweeps = True
            continue
        tries.append(Saving(new, again))
        score += _SAVING if saves else _NO_SAVING
        if score >= _ACCUSED or (are_all_sure and len(tries) == _SURE_TRIES):
            return Saving(*map(median, zip(*tries, strict=True)))
        if score <= _CLEARED or (score < 0 and time.perf_counter() > deadline):
            break
    return None


def _first_and_later(timer: Timer, prepare: Callable[[], object], lot: random.Random) -> Saving:
    prepare()
    new = timer()
    # Some caches admit an input at its second visit. The count varies, so as not to keep step with periodic work.
    for _ in range(lot.choice((1, 2))):
        timer()
    prepare()
    return Saving(new, timer())


class _Processor:
    """Its caches and branch predictor learn an input too, which saves max pooling or an embedding table 40%."""

    @cached_property
    def _ballast(self) -> tuple[bytearray, list[int]]:
        return bytearray(b"\1") * _SWEPT_BYTES, random.Random(0).sample(range(_SORTED_VALUES), _SORTED_VALUES)

    def forget(self) -> None:
        memory, shuffled = self._ballast
        if torch := sys.modules.get("torch"):  # each of its threads sweeps its own core
            torch.frombuffer(memory, dtype=torch.uint8).add_(1)
        else:
            memory.find(0)
        sorted(shuffled)
