"""One round in turns.

Each trial gets ready alone and is frozen, and the next is started from within its wait. The last to be ready sees all
turns through. They then check their work and end, alone again and in reverse order. So only one trial ever runs, and a
signal unwinds them all as it unwinds one.
"""

import random
from collections.abc import Callable, Sequence
from contextlib import closing

from benchlib.core.settling import MOST_MOVES
from benchlib.core.turns import TurnCommand, TurnStatus
from benchlib.devices.cpu import usage
from benchlib.run.turns.handles import TrialHandle
from benchlib.store.records import Record, TrialOrder

NO_ROOM = "the rivals do not fit the memory together"
# The next rival may be larger than those so far, and its checks need room too.
_ROOM_FACTOR = 2

Measure = Callable[[TrialOrder, TrialHandle | None], Record]
MakeHandle = Callable[[TrialOrder, Callable[[TrialHandle], None]], TrialHandle]


class InterleavedRound:
    def __init__(self, rivals: Sequence[TrialOrder], measure: Measure, make_handle: MakeHandle) -> None:
        self._left, self._measure, self._make_handle = list(rivals), measure, make_handle
        self._ready: list[TrialHandle] = []
        self._is_over, self._lot = False, random.Random(rivals[0].task.seed)
        # By the trials' names.
        self.records: dict[str, Record] = {}
        self.turns: dict[str, int] = {}
        # Why there were no turns, or why those that were taken must not count.
        self.objection = ""
        self.had_company = False

    def run(self) -> None:
        while self._left:
            self._start_next()

    def _start_next(self) -> None:
        trial = self._left.pop(0)
        with closing(self._make_handle(trial, self._while_frozen)) as handle:
            self.records[trial.facts.name] = self._measure(trial, None if self._is_over else handle)
        self.turns[trial.facts.name] = handle.turns

    def _while_frozen(self, handle: TrialHandle) -> None:
        self._ready.append(handle)
        self.objection = _report(handle).objection
        while self._left and not (self._is_over or self.objection):
            if self._has_room():
                self.had_company = True
                self._start_next()
            else:
                self.objection = NO_ROOM
        if not (self._is_over or self.objection) and len(self._ready) > 1:
            self._conduct()
        self._is_over = True

    def _has_room(self) -> bool:
        room = usage.available_memory_bytes()
        return room > _ROOM_FACTOR * max(trial.resident_bytes for trial in self._ready)

    def _conduct(self) -> None:
        for move in range(1 + MOST_MOVES):
            self._see_through(TurnCommand.AGAIN if move else TurnCommand.GO)
            if not any(_report(trial).unsettled for trial in self._ready):
                break
        for trial in self._ready:
            trial.last_command = TurnCommand.END

    def _see_through(self, first_word: TurnCommand) -> None:
        """Whoever is furthest behind goes next, give or take a turn, so that all span the same stretch of time."""
        waiting = {handle: 0.0 for handle in self._lot.sample(self._ready, len(self._ready)) if handle.report}
        progress: dict[TrialHandle, float] = {}
        while waiting:
            handle = min(waiting, key=waiting.__getitem__)
            handle.take_turn(TurnCommand.GO if handle in progress else first_word)
            before, progress[handle] = progress.get(handle, 0), _report(handle).progress
            waiting[handle] = progress[handle] + self._lot.random() * (progress[handle] - before)
            self.objection = self.objection or _report(handle).objection
            if progress[handle] >= 1:
                del waiting[handle]


def _report(handle: TrialHandle) -> TurnStatus:
    return handle.report or TurnStatus(1)
