"""The round job's side of taking turns. The other side is `measure/turns.py`."""

import json
import os
import random
import re
import select
import socket
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from contextlib import ExitStack, closing, suppress
from dataclasses import replace
from pathlib import Path

from benchlib.components import registry
from benchlib.core.settling import MOST_MOVES
from benchlib.core.tasks import PRINTED
from benchlib.core.turns import IN_TURNS, LONG_TURN_SECONDS, TIMING, TurnCommand, TurnStatus
from benchlib.devices.cpu import usage
from benchlib.measure.cores import current_core
from benchlib.run.processes.freezing import Tree
from benchlib.run.telemetry import Recorder
from benchlib.store.records import Record, TrialOrder

# Whether a program can be frozen now. A sleep, a disk or a server would go on meanwhile, and so seem quicker.
# Where the kernel keeps a thread that waits for a child, a pipe, a signal or a lock. Its kin are frozen with it.
_FOR_KIN = re.compile(r"do_wait|pipe_(read|write|wait)|sigsuspend")
_FOR_LOCK = re.compile("futex")


def only_computes(pids: Iterable[int]) -> bool:
    """Some thread runs, and the others wait for their kin with no time limit. In doubt, the answer is no."""
    try:
        threads = [Path(f"/proc/{pid}/task/{thread}") for pid in pids for thread in os.listdir(f"/proc/{pid}/task")]
        states = {thread: (thread / "stat").read_bytes().rpartition(b") ")[2][:1] for thread in threads}
        asleep = (thread for thread, state in states.items() if state not in b"RZ")
        return b"R" in states.values() and all(map(_waits_for_kin, asleep))
    except OSError:  # one ended meanwhile, or the kernel will not tell
        return False


def _waits_for_kin(thread: Path) -> bool:
    place = (thread / "wchan").read_text()
    if _FOR_LOCK.search(place):  # the system call's number comes first, and its fourth argument is the time limit
        return (thread / "syscall").read_text().split()[4:5] == ["0x0"]
    return bool(_FOR_KIN.search(place))


# The round job's hold on one trial that takes turns.
# A trial that dies closes its line at once, unless a child of it holds that open.
_LOOK_SECONDS = 0.25
# A program that waits keeps its turn, and is looked at this often.
_WAITING_SECONDS = 0.005


class TrialHandle:
    """For benchlib's own trials, which say when a turn is over."""

    def __init__(self, servers: Collection[int], meanwhile: Callable[["TrialHandle"], None]) -> None:
        self.tree, self._meanwhile = Tree(servers), meanwhile
        # Its last; None before the first, and once its process has ended.
        self.report: TurnStatus | None = None
        self.turns, self.resident_bytes = 0, 0
        # What it is told when its rivals have gone.
        self.last_command = TurnCommand.ALONE
        self._held = ExitStack()
        self._line: socket.socket | None = None

    def listen(self, path: Path) -> str:
        self._listener = self._held.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(path))
        self._listener.listen()
        return str(path)

    def close(self) -> None:
        self._held.close()

    def attend(self, recorder: Recorder | None, pid: int) -> None:
        """Let it get ready alone, and keep it frozen but for its turns until its rivals have finished."""
        self._recorder, self._pid = recorder, pid
        self.report = self._first_report()
        if self.report:
            self.resident_bytes = sum(usage.status_bytes(pid, "VmHWM") for pid in self.tree.pids())
            self._freeze()
            try:
                self._meanwhile(self)
            finally:
                self._thaw(self.last_command, is_last=True)

    def take_turn(self, word: TurnCommand) -> None:
        self._thaw(word)
        self.report, self.turns = self._next_report(), self.turns + 1
        self._freeze()

    def _first_report(self) -> TurnStatus | None:
        if not self._await(self._listener):
            return None
        self._line = self._held.enter_context(self._listener.accept()[0])
        return self._next_report()

    def _next_report(self) -> TurnStatus | None:
        """A report is sent in one piece, and nothing follows it before it is answered."""
        with suppress(OSError):
            if self._line and self._await(self._line) and (sent := self._line.recv(4096)):
                return TurnStatus(*json.loads(sent))
        return None

    def _await(self, line: socket.socket) -> bool:
        (poll := select.poll()).register(line, select.POLLIN)
        while not poll.poll(1000 * _LOOK_SECONDS):
            if usage.has_ended(self._pid):
                return False
        return True

    def _freeze(self) -> None:
        with self.tree.lock:
            self.tree.freeze()
            if self._recorder:
                self._recorder.begin_gap()

    def _thaw(self, word: TurnCommand, is_last: bool = False) -> None:
        with self.tree.lock:
            if not self.tree.is_frozen:  # a signal cut its turn short
                return
            if self._recorder:
                self._recorder.end_gap(is_last)
            self.tree.end_gap()
            if self._line:
                with suppress(OSError):  # it has died, which its launcher will report
                    self._line.sendall(json.dumps([word, self.tree.away]).encode() + b"\n")
            self.tree.thaw()


class ProgramHandle(TrialHandle):
    """For a command, which knows nothing of turns and is frozen wherever it has got to."""

    def __init__(
        self, servers: Collection[int], meanwhile: Callable[[TrialHandle], None], expected_seconds: float
    ) -> None:
        super().__init__(servers, meanwhile)
        self._expected, self._ended = expected_seconds, threading.Event()

    def _first_report(self) -> TurnStatus | None:
        self._started = self.tree.clock()
        threading.Thread(target=self._note_end, daemon=True).start()
        return self._next_report()

    def _note_end(self) -> None:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        self._ended.set()

    def _next_report(self) -> TurnStatus | None:
        rest = LONG_TURN_SECONDS
        while not self._ended.wait(rest):
            if only_computes([pid for pid in self.tree.pids() if pid != self.tree.guard]):
                return TurnStatus(min((self.tree.clock() - self._started) / self._expected, 0.99))
            rest = _WAITING_SECONDS
        return None


# One round in turns. Each trial gets ready alone and is frozen, and the next is started from within its wait. The last
# to be ready sees all turns through. They then check their work and end, alone again and in reverse order. So only one
# trial ever runs, and a signal unwinds them all as it unwinds one.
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


# Whether a round's rivals take turns, and measuring them whole where turns prove unsound.
# Each is a level of nested calls, and holds its memory and a dozen file descriptors.
_MOST_RIVALS = 24
_FEWEST_PROGRAM_TURNS = 2
# A program that runs until a time of day is done after half of its usual time, or less.
_LEAST_SHARE_OF_WHOLE = 0.7
_HELD = re.compile("locked|in use|busy|temporarily unavailable", re.IGNORECASE)


def why_whole(rivals: Sequence[TrialOrder]) -> str | None:
    """All take turns or none, since a turn has costs that must not fall on one side."""
    tasks = [rival.task for rival in rivals if not rival.task.unsupported]
    obstacles = [
        *(task.why_whole for task in tasks),
        "it has no rival in its round" if len(tasks) < 2 else None,
        f"it has more than {_MOST_RIVALS - 1} rivals" if len(tasks) > _MOST_RIVALS else None,
        "a smoke run is too short" if any(task.smoke for task in tasks) else None,
    ]
    return next(filter(None, obstacles), None)


def note_whole(trial: TrialOrder, record: Record, why: str | None) -> Record:
    """It is worth a word where turns were asked for, or were lost to a want of memory."""
    if why and record.status == "ok" and not record.smoke and (trial.task.asks_for_turns or why == NO_ROOM):
        record.warnings.append(f"was timed whole and not in turns, which is less precise, since {why}")
    return record


def measure_in_turns(rivals: Sequence[TrialOrder], measure: Measure, servers: Collection[int]) -> list[Record]:
    core = current_core()  # one core may be slower than another for seconds
    rivals = [replace(rival, task=replace(rival.task, first_core=core)) for rival in rivals]
    is_program = registry.kind(rivals[0].task.kind).trial is None
    records, why = (_programs if is_program else _workers)(rivals, measure, servers)
    return [note_whole(rival, records[rival.facts.name], why) for rival in rivals]


def _workers(rivals: Sequence[TrialOrder], measure: Measure, servers: Collection[int]) -> tuple[dict[str, Record], str]:
    interleaved_round = InterleavedRound(rivals, measure, lambda _, meanwhile: TrialHandle(servers, meanwhile))
    interleaved_round.run()
    is_crowded = any(
        record.status == "oom" and "memory_limit_gb" not in record.reason
        for record in interleaved_round.records.values()
    )
    if is_crowded or (interleaved_round.objection and any(interleaved_round.turns.values())):
        return _whole(rivals, measure), interleaved_round.objection or NO_ROOM
    for record in interleaved_round.records.values() if interleaved_round.had_company else ():
        if record.status == "error" and _HELD.search(record.reason):
            return _whole(rivals, measure), f"a rival failed beside the others ({record.reason})"
        if record.status == "timeout":
            record.reason += "; if a frozen rival held a lock or a port that it needs, set `turns: false`"
    return _marked(interleaved_round), interleaved_round.objection


def _programs(
    rivals: Sequence[TrialOrder], measure: Measure, servers: Collection[int]
) -> tuple[dict[str, Record], str]:
    """They first run whole. That tells how long each takes, and gives the result if their turns prove unsound."""
    whole = _whole(rivals, measure)
    valid = [rival for rival in rivals if whole[rival.facts.name].status == "ok"]
    if len(valid) < 2:
        return whole, "it has no valid rival in its round"
    if any(PRINTED in whole[rival.facts.name].series for rival in valid):
        return whole, "a rival prints figures, and its own clock would go on while it is frozen"
    seconds = {rival.facts.name: whole[rival.facts.name].metrics["seconds"] for rival in valid}
    interleaved_round = InterleavedRound(
        valid, measure, lambda trial, meanwhile: ProgramHandle(servers, meanwhile, seconds[trial.facts.name])
    )
    interleaved_round.run()
    if failed := next((record for record in interleaved_round.records.values() if record.status != "ok"), None):
        return whole, f"a rival failed beside the others ({failed.reason})"
    if interleaved_round.objection or min(interleaved_round.turns.values()) < _FEWEST_PROGRAM_TURNS:
        return (
            whole,
            interleaved_round.objection or "a rival is too short, or always waits for something that would go on",
        )
    if any(
        record.metrics["seconds"] < _LEAST_SHARE_OF_WHOLE * seconds[name]
        for name, record in interleaved_round.records.items()
    ):
        return whole, "a rival took far less time in turns, as if it went by its own clock or shared work with another"
    return whole | _marked(interleaved_round), ""


def _whole(rivals: Sequence[TrialOrder], measure: Measure) -> dict[str, Record]:
    return {rival.facts.name: measure(rival, None) for rival in rivals}


def _marked(interleaved_round: InterleavedRound) -> dict[str, Record]:
    for name, record in interleaved_round.records.items():
        record.observed |= {TIMING: IN_TURNS} if interleaved_round.turns[name] else {}
    return interleaved_round.records
