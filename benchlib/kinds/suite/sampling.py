"""Measuring one benchmark after another in one process, each with the sampler and in turns."""

import gc
import json
import mmap
import os
import random
import signal
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import asdict
from functools import partial
from pathlib import Path

from benchlib.core.clock import time
from benchlib.core.suites import ABSENT, VERSION, Part
from benchlib.core.tasks import Outcome, Task
from benchlib.core.text import did_you_mean
from benchlib.core.turns import CORE_WAIT, IN_TURNS, TIMING, WHOLE_SINCE, TurnCommand, TurnRules, TurnStatus
from benchlib.measure import profiling
from benchlib.measure.clock import synchronised_clock
from benchlib.measure.launch import attempt
from benchlib.measure.ranks import Group
from benchlib.measure.timing import Block, Timing, time_blocks, time_calls
from benchlib.measure.turns import CoreWait, Turns, shared_files

# The benchmarks of a round share this time, within the bounds. So the last doubtful ones get the most.
_ROUND_SECONDS, _SHORTEST_SECONDS, _LONGEST_SECONDS = 0.6, 0.02, 0.2
# The cost of a first call does not show beside a longer one.
_SLOW_SECONDS = 0.02
_SHORT_SECONDS = 1e-5

# Makes one call with whatever must happen around it, and gives the call's seconds: by the clock, and on the CPU.
OneCall = Callable[[], tuple[float, float]]


class CallClock:
    """Gives the seconds of single calls: by the clock, and on the CPU.

    Reading the CPU's clock is a system call, which slows the code after it by tens of nanoseconds. So short calls start
    from the reading after the call before. That includes their setup, and can only hide a wait, never invent one.
    """

    def __init__(self) -> None:
        self._worked, self._is_short = 0.0, False

    def __call__(self, call: Callable[[], object]) -> tuple[float, float]:
        with profiling.timed():
            before = self._worked if self._is_short else time.thread_time()
            started = time.perf_counter()
            call()
            seconds = time.perf_counter() - started
        self._worked, self._is_short = time.thread_time(), seconds < _SHORT_SECONDS
        return seconds, min(self._worked - before, seconds)


@contextmanager
def without_collector(is_wanted: bool = True) -> Iterator[None]:
    was_enabled = gc.isenabled()
    if is_wanted:
        gc.disable()
    try:
        yield
    finally:
        if is_wanted and was_enabled:
            gc.enable()


class SuiteTurns(Turns):
    """One line to the round job serves all benchmarks, and all processes that measure them."""

    def __init__(self, task: Task, group: Group) -> None:
        super().__init__(task, group, "", False)
        self._number, self._is_waiting = -1, mmap.mmap(-1, 1)
        # Whether a rival found fault with the turns that were just taken.
        self.are_void = False

    def offer(self, part: Part, call: Callable[[], object], is_asked: bool) -> "SuiteTurns | None":
        """Each benchmark has one chance, since its rivals move on afterwards."""
        if self._number == part.number:
            return None
        is_proven = part.earlier_observed.get(TIMING) == IN_TURNS
        self._objection = part.earlier_observed.get(WHOLE_SINCE) or (
            "" if is_proven or is_asked else shared_files(call)
        )
        self._number, self._may_go_by_clock, self.rules, self.are_void = part.number, not is_proven, TurnRules(), False
        self.taken: TurnRules | None = None
        return self

    def wait(self, status: TurnStatus) -> TurnCommand:
        left, _ = signal.setitimer(signal.ITIMER_REAL, 0)
        self._is_waiting[0] = 1
        command = super().wait(status._replace(part=self._number))
        self._is_waiting[0] = 0
        signal.setitimer(signal.ITIMER_REAL, left)
        self.taken = self.rules if command == TurnCommand.GO else self.taken
        if command == TurnCommand.ALONE and status.progress == 1:
            self.are_void, self.taken, command = True, None, TurnCommand.END
        return command

    def take_over(self) -> None:
        """A process that was killed while it waited is still due an answer."""
        if self._is_waiting[0]:
            self._answers.readline()
            self._is_waiting[0] = 0


class Session:
    """It notes in its journal when each benchmark begins and how it ends, so that a crash has its culprit."""

    def __init__(self, task: Task, parts: list[Part], turns: SuiteTurns | None, folder: Path) -> None:
        self.task, self.parts, self.folder, self._turns = task, parts, folder, turns
        self.journal = folder / "journal"
        self.journal.write_text("")

    def open(self, group: Group) -> None:
        self._group, self._done = group, set[str]()
        random.seed(0)  # parameters that are drawn by lot must get the same names in each process

    def run(self, part: Part, work: Callable[[], Outcome], version: Callable[[], str]) -> None:
        if not self._done:
            gc.freeze()  # one full collection of the imports' objects would outlast a benchmark's whole timing
        self._note(part.name, None)
        self.part, self.clock, cores = part, CallClock(), os.sched_getaffinity(0)
        gc.collect()
        random.seed(self.task.seed)
        signal.setitimer(signal.ITIMER_REAL, self.task.settings["timeout"])
        outcome = attempt(work)
        signal.setitimer(signal.ITIMER_REAL, 0)
        os.sched_setaffinity(0, cores)
        outcome.observed[VERSION] = part.earlier_observed.get(VERSION) or version()
        self._note(part.name, outcome)
        self._done.add(part.name)

    def close(self, names: list[str]) -> None:
        """`names` are those that the suite has."""
        for part in (part for part in self.parts if part.name not in self._done):
            if self.task.is_listed:
                self._note(part.name, Outcome("unsupported", ABSENT))
            else:
                fix = did_you_mean(part.name, names) or "write its name as summary.csv does"
                self._note(part.name, Outcome("error", f"the command selects no benchmark `{part.name}`; {fix}"))

    def _note(self, name: str, outcome: Outcome | None) -> None:
        with self.journal.open("a") as stream:
            stream.write(json.dumps([name, outcome and asdict(outcome)]) + "\n")

    @property
    def is_slow(self) -> bool:
        return bool(self.part.earlier_metrics.get("seconds_per_call", 0) > _SLOW_SECONDS)

    @property
    def _min_seconds(self) -> float:
        if self.task.smoke or (written := self.task.settings["min_seconds"]) is not None:
            return 0 if self.task.smoke else float(written)
        return min(max(_ROUND_SECONDS / self.task.parts_in_round, _SHORTEST_SECONDS), _LONGEST_SECONDS)

    def time(self, call: Callable[[], object]) -> Outcome:
        return self._sample(call, partial(time_calls, call, synchronised_clock, self._group, min_calls=1))

    def time_singly(self, one_call: OneCall) -> Outcome:
        """For calls that have other work between them."""

        def sample(min_seconds: float, turns: Turns | None) -> Timing:
            return time_blocks(partial(_block, one_call, turns), min_seconds, 1, turns)

        return self._sample(one_call, sample)

    def _sample(self, call: Callable[[], object], sample: Callable[..., Timing]) -> Outcome:
        if not (self.is_slow or self.task.smoke):  # a first call that reads files would pass for work that waits
            call()
        turns = self._turns and self._turns.offer(self.part, call, self.task.asks_for_turns)
        timing = sample(min_seconds=self._min_seconds, turns=turns)
        if turns and turns.are_void:
            timing = sample(min_seconds=self._min_seconds, turns=None)
        outcome = Outcome(caveats=timing.caveats)
        outcome.metrics = {"seconds_per_call": timing.seconds, "value": timing.seconds, "calls": timing.calls}
        if turns and turns.taken:
            outcome.observed[TIMING] = IN_TURNS
            outcome.observed |= {CORE_WAIT: "left out"} if turns.taken.is_serial else {}
        return outcome


def _block(one_call: OneCall, turns: Turns | None, calls: int) -> Block:
    """The work between the calls counts towards a block's length, so that a slow setup does not drag a round out."""
    wait, started = CoreWait() if turns and turns.rules.is_serial else None, time.perf_counter()
    times = [one_call() for _ in range(calls)]
    elapsed = time.perf_counter() - started
    queued = wait.within(sum(max(wall - cpu, 0) for wall, cpu in times)) if wait else 0
    seconds = sum(wall for wall, _ in times) - queued
    return Block(calls, seconds, elapsed - queued, sum(cpu for _, cpu in times), started, queued)
