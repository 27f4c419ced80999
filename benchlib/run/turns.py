"""The round job's side of taking turns, and measuring whole where turns prove unsound.

Each trial gets ready alone and is frozen. The round then hands out the turns, and lets each trial check its work and
end, alone again. So only one trial ever runs. The trial's side is `measure/turns.py`.
"""

import json
import os
import random
import re
import select
import socket
import threading
from collections.abc import Callable, Collection, Iterable, Sequence
from concurrent.futures import Future, wait
from contextlib import ExitStack, suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import NamedTuple

from benchlib.components import registry
from benchlib.core.settling import MOST_MOVES
from benchlib.core.tasks import PRINTED
from benchlib.core.turns import CORE_WAIT, IN_TURNS, TIMING, WHOLE_SINCE, TurnCommand, TurnRules, TurnStatus
from benchlib.devices.cpu import usage
from benchlib.measure.cores import current_core
from benchlib.run.processes.freezing import Tree
from benchlib.run.processes.process import kill_running
from benchlib.run.telemetry import Recorder
from benchlib.store.records import Record, TrialOrder

NO_ROOM = "the rivals do not fit the memory together"
_PRINTS = "a rival prints figures, and its own clock would go on while it is frozen"
_TOO_FEW_TURNS = "a rival is too short, or always waits for something that would go on"
# The next rival may be larger than those so far, and its checks need room too.
_ROOM_FACTOR = 2
# Each holds its memory, some threads and a dozen file descriptors.
_MOST_RIVALS = 24
# A trial that dies closes its line at once, unless a child of it holds that open.
_LOOK_SECONDS = 0.25
_KILLING_SECONDS = 0.02
# A program cannot be warmed off the clock after a switch, so its turns are long.
_PROGRAM_TURN_SECONDS, _FEWEST_PROGRAM_TURNS = 0.05, 2
# A program that waits keeps its turn, and is looked at this often.
_WAITING_SECONDS = 0.005
# A program that runs until a time of day is done after half of its usual time, or less.
_LEAST_SHARE_OF_EARLIER = 0.7
# Where the kernel keeps a thread that waits for a child, a pipe, a signal or a lock. Its kin are frozen with it.
_FOR_KIN, _FOR_LOCK = re.compile(r"do_wait|pipe_(read|write|wait)|sigsuspend"), re.compile("futex")
_HELD = re.compile("locked|in use|busy|temporarily unavailable", re.IGNORECASE)
# Other processes may take so much CPU time in one rival's turns, beyond that factor of their rate in another's.
_BURST_SECONDS, _BURST_FACTOR = 0.15, 2


class Exposure(NamedTuple):
    """How long a trial has run, and the CPU time that other processes had meanwhile."""

    seconds: float
    others: float


def is_uneven(before: Sequence[Exposure], after: Sequence[Exposure]) -> bool:
    """Threads wait for the one that lost its core, so a burst of other work stretches one turn and ends within it."""
    met = [Exposure(new.seconds - old.seconds, new.others - old.others) for old, new in zip(before, after, strict=True)]
    quietest = max(min(others / seconds for seconds, others in met), 0)
    return any(others > _BURST_SECONDS + _BURST_FACTOR * quietest * seconds for seconds, others in met)


class TrialHandle:
    """The round's hold on one of benchlib's own trials, which say when a turn is over.

    A kind's `run` returns only when its trial has ended. So it gets a thread, which rests in `attend` from the end of
    `start` until `finish`.
    """

    def __init__(self, servers: Collection[int]) -> None:
        self.tree = Tree(servers)
        # Its last; None before the first, and once its process has ended.
        self.status: TurnStatus | None = None
        self.turns, self.resident_bytes, self.has_sensors = 0, 0, False
        self._thread: threading.Thread | None = None
        self._record: Future[Record] = Future()
        self._is_ready, self._is_released = threading.Event(), threading.Event()
        self._last_command, self._is_stopped = TurnCommand.ALONE, False
        self._held = ExitStack()
        self._line: socket.socket | None = None

    def start(self, measure: Callable[["TrialHandle"], Record]) -> None:
        """Returns once the trial is ready and frozen, or has ended."""

        def run() -> None:
            try:
                with self._held:
                    record = measure(self)
                self._record.set_result(record)
            except BaseException as error:
                self._record.set_exception(error)
            self._is_ready.set()

        self._thread = threading.Thread(target=run, daemon=True)
        self._thread.start()
        self._is_ready.wait()

    def take_turn(self, command: TurnCommand, rules: TurnRules) -> None:
        self._thaw(command, rules)
        self.status, self.turns = self._next_status(), self.turns + 1
        self._freeze(is_short=rules.is_short and self.status is not None and self.status.progress < 1)

    def exposure(self) -> Exposure:
        """Between two turns that are not short."""
        return Exposure(self.tree.clock(), self._recorder.others_seconds() if self._recorder else 0)

    def finish(self, command: TurnCommand) -> Record:
        self._last_command = command
        self._is_released.set()
        return self._record.result()

    def abort(self) -> None:
        """Its thread may be about to start a process, so one kill is not enough."""
        self._is_released.set()
        while self._thread and self._thread.ident and not wait([self._record], _KILLING_SECONDS).done:
            kill_running()

    def listen(self, path: Path) -> str:
        self._listener = self._held.enter_context(socket.socket(socket.AF_UNIX))
        self._listener.bind(str(path))
        self._listener.listen()
        return str(path)

    def attend(self, recorder: Recorder | None, pid: int) -> None:
        """The launcher calls it once the process has started. It returns when that may run to its end."""
        self._recorder, self._pid, self.has_sensors = recorder, pid, bool(recorder and recorder.has_sensors)
        self.status = self._first_status()
        if self.status:
            self.resident_bytes = sum(usage.status_bytes(pid, "VmHWM") for pid in self.tree.pids())
            self._freeze()
            self._is_ready.set()
            self._is_released.wait()
            self._thaw(self._last_command, TurnRules(), is_last=True)

    def _first_status(self) -> TurnStatus | None:
        if not self._await(self._listener):
            return None
        self._line = self._held.enter_context(self._listener.accept()[0])
        return self._next_status()

    def _next_status(self) -> TurnStatus | None:
        """A status is sent in one piece, and nothing follows it before it is answered."""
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

    def _freeze(self, is_short: bool = False) -> None:
        with self.tree.lock:
            self._is_stopped = not is_short
            (self.tree.park if is_short else self.tree.freeze)()
            if self._recorder:
                self._recorder.begin_gap(is_short)

    def _thaw(self, command: TurnCommand, rules: TurnRules, is_last: bool = False) -> None:
        with self.tree.lock:
            if not self.tree.is_frozen:  # a signal cut its turn short
                return
            if self._recorder:
                self._recorder.end_gap(is_last)
            self.tree.end_gap()
            if self._line:
                with suppress(OSError):  # it has died, which its launcher will report
                    self._line.sendall(json.dumps([command, self.tree.away, rules]).encode() + b"\n")
            if self._is_stopped:
                self.tree.thaw()


class _ProgramHandle(TrialHandle):
    """For a command, which knows nothing of turns and is frozen wherever it has got to."""

    def __init__(self, servers: Collection[int], expected_seconds: float) -> None:
        super().__init__(servers)
        self._expected, self._ended = expected_seconds, threading.Event()

    def _first_status(self) -> TurnStatus | None:
        self._started = self.tree.clock()
        threading.Thread(target=self._note_end, daemon=True).start()
        return self._next_status()

    def _note_end(self) -> None:
        with suppress(ChildProcessError):
            os.waitid(os.P_PID, self._pid, os.WEXITED | os.WNOWAIT)
        self._ended.set()

    def _next_status(self) -> TurnStatus | None:
        rest = _PROGRAM_TURN_SECONDS
        while not self._ended.wait(rest):
            if _only_computes([pid for pid in self.tree.pids() if pid != self.tree.guard]):
                return TurnStatus(min((self.tree.clock() - self._started) / self._expected, 0.99))
            rest = _WAITING_SECONDS
        return None


def _only_computes(pids: Iterable[int]) -> bool:
    """Some thread runs, and the others wait for their kin with no time limit. In doubt, the answer is no.

    A program may be frozen only then. A sleep, a disk or a server would go on meanwhile, and so seem quicker.
    """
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


Measure = Callable[[TrialOrder, TrialHandle | None], Record]


class InterleavedRound:
    def __init__(
        self, rivals: Sequence[TrialOrder], measure: Measure, make_handle: Callable[[TrialOrder], TrialHandle]
    ) -> None:
        self._rivals, self._measure, self._make_handle = rivals, measure, make_handle
        self._lot = random.Random(rivals[0].task.seed)
        # Of the rivals that were started together, in their order.
        self.handles: list[TrialHandle] = []
        self._rules = TurnRules()
        # Why there were no turns, or why those that were taken must not count.
        self.objection = ""

    def run(self) -> list[Record]:
        try:
            ready = self._start()
            command = self._conduct(ready) if len(ready) > 1 and not self.objection else TurnCommand.ALONE
            records = [handle.finish(command) for handle in reversed(self.handles)][::-1]
        except BaseException:
            # The one that runs goes first, since it counts all processes that are not frozen as its own.
            for handle in sorted(self.handles, key=lambda handle: handle.tree.is_frozen):
                handle.abort()
            raise
        for handle, record in zip(self.handles, records, strict=True):
            record.observed |= {TIMING: IN_TURNS} if handle.turns else {}
            record.observed |= {CORE_WAIT: "left out"} if handle.turns and self._rules.is_serial else {}
        return records + _whole(self._rivals[len(records) :], self._measure)

    def _start(self) -> list[TrialHandle]:
        """Gives those that are ready for turns."""
        ready: list[TrialHandle] = []
        for rival in self._rivals:
            if ready and usage.available_memory_bytes() <= _ROOM_FACTOR * max(other.resident_bytes for other in ready):
                self.objection = NO_ROOM
            if self.objection:
                break
            self.handles.append(handle := self._make_handle(rival))
            handle.start(partial(self._measure, rival))
            ready += [handle] if handle.status else []
            self.objection = _status(handle).objection
        return ready

    def _conduct(self, ready: list[TrialHandle]) -> TurnCommand:
        is_serial = all(_status(handle).is_serial for handle in ready)
        is_short = is_serial and not any(handle.has_sensors for handle in ready)
        self._rules = self._rules._replace(is_serial=is_serial, is_short=is_short)
        cores, core = os.sched_getaffinity(0), self._rivals[0].task.first_core
        try:
            if self._rules.is_short and core in cores:  # waking another core at each switch would take longer
                os.sched_setaffinity(0, [core])
            # Serial work loses only its wait for a core, which is left out.
            before = None if is_serial else [handle.exposure() for handle in ready]
            for move in range(1 + MOST_MOVES):
                self._see_through(ready, TurnCommand.AGAIN if move else TurnCommand.GO)
                is_disturbed = not move and before and _met_a_burst(ready, before)
                if not (is_disturbed or any(_status(handle).unsettled for handle in ready)):
                    break
        finally:
            os.sched_setaffinity(0, cores)
        return TurnCommand.END

    def _see_through(self, ready: list[TrialHandle], first_command: TurnCommand) -> None:
        """Whoever is furthest behind goes next, give or take a turn, so that all span the same stretch of time."""
        waiting = {handle: 0.0 for handle in self._lot.sample(ready, len(ready)) if handle.status}
        progress: dict[TrialHandle, float] = {}
        while waiting:
            handle = min(waiting, key=waiting.__getitem__)
            handle.take_turn(TurnCommand.GO if handle in progress else first_command, self._rules)
            before, progress[handle] = progress.get(handle, 0), _status(handle).progress
            waiting[handle] = progress[handle] + self._lot.random() * (progress[handle] - before)
            self.objection = self.objection or _status(handle).objection
            if progress[handle] >= 1:
                del waiting[handle]


def _met_a_burst(ready: list[TrialHandle], before: list[Exposure]) -> bool:
    can_repeat = all(_status(handle).can_repeat for handle in ready)
    return can_repeat and is_uneven(before, [handle.exposure() for handle in ready])


def _status(handle: TrialHandle) -> TurnStatus:
    return handle.status or TurnStatus(1)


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
    """Turns that once proved unsound are not tried again. That would cost a run, and might pass by chance."""
    core = current_core()  # one core may be slower than another for seconds
    rivals = [replace(rival, task=replace(rival.task, first_core=core)) for rival in rivals]
    if why := str(next(filter(None, (rival.task.earlier_observed.get(WHOLE_SINCE) for rival in rivals)), "")):
        records = _ruled_out(_whole(rivals, measure), why)
    else:
        is_program = registry.kind(rivals[0].task.kind).trial is None
        records, why = (_programs if is_program else _workers)(rivals, measure, servers)
    return [note_whole(rival, record, why) for rival, record in zip(rivals, records, strict=True)]


def _workers(rivals: Sequence[TrialOrder], measure: Measure, servers: Collection[int]) -> tuple[list[Record], str]:
    interleaved = InterleavedRound(rivals, measure, lambda _: TrialHandle(servers))
    records, handles = interleaved.run(), interleaved.handles
    why = interleaved.objection if any(handle.turns for handle in handles) else ""
    if any(record.status == "oom" and "memory_limit_gb" not in record.reason for record in records):
        why = interleaved.objection or NO_ROOM
    had_company = len(handles) > 1 and any(handle.resident_bytes for handle in handles)
    for record in records if had_company else ():
        if record.status == "error" and _HELD.search(record.reason):
            why = why or _failed_beside(record)
        if record.status == "timeout":
            record.reason += "; if a frozen rival held a lock or a port that it needs, set `turns: false`"
    return (_ruled_out(_whole(rivals, measure), why), why) if why else (records, interleaved.objection)


def _programs(rivals: Sequence[TrialOrder], measure: Measure, servers: Collection[int]) -> tuple[list[Record], str]:
    """A program's first valid run is whole, and tells how long it takes. Its rivals are then whole too."""
    known = [rival for rival in rivals if _expected_seconds(rival)]
    first_runs = _whole([rival for rival in rivals if not _expected_seconds(rival)], measure)
    if len(known) < 2 or any(record.status == "ok" for record in first_runs):
        records, why = _whole(known, measure), ""
    elif min(map(_expected_seconds, known)) < _FEWEST_PROGRAM_TURNS * _PROGRAM_TURN_SECONDS:
        records, why = _whole(known, measure), _TOO_FEW_TURNS
    else:
        interleaved = InterleavedRound(known, measure, lambda rival: _ProgramHandle(servers, _expected_seconds(rival)))
        records = interleaved.run()
        if why := _fault_of_turns(interleaved, known, records):
            records = _whole(known, measure)
    by_name = {record.name: record for record in [*first_runs, *records]}
    records = [by_name[rival.facts.name] for rival in rivals]
    why = why or (_PRINTS if any(PRINTED in record.series for record in records) else "")
    if not why and sum(record.status == "ok" for record in records) < 2:
        return records, "it has no valid rival in its round"
    return _ruled_out(records, why), why


def _fault_of_turns(interleaved: InterleavedRound, rivals: list[TrialOrder], records: list[Record]) -> str:
    if failed := next((record for record in records if record.status != "ok"), None):
        return _failed_beside(failed)
    if any(PRINTED in record.series for record in records):
        return _PRINTS
    if interleaved.objection or min(handle.turns for handle in interleaved.handles) < _FEWEST_PROGRAM_TURNS:
        return interleaved.objection or _TOO_FEW_TURNS
    shares = (rec.metrics["seconds"] / _expected_seconds(rival) for rival, rec in zip(rivals, records, strict=True))
    if min(shares) < _LEAST_SHARE_OF_EARLIER:
        return "a rival took far less time in turns, as if it went by its own clock or shared work with another"
    return ""


def _expected_seconds(rival: TrialOrder) -> float:
    return rival.task.earlier_metrics.get("seconds", 0)


def _failed_beside(record: Record) -> str:
    return f"a rival failed beside the others ({record.reason})"


def _whole(rivals: Sequence[TrialOrder], measure: Measure) -> list[Record]:
    return [measure(rival, None) for rival in rivals]


def _ruled_out(records: list[Record], why: str) -> list[Record]:
    for record in records if why else ():
        record.observed[WHOLE_SINCE] = why
    return records
