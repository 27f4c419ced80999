"""A trial's side of being profiled. The shared sampler starts and stops it, and `timed` marks what is on the clock."""

import ctypes
import json
import os
import signal
import subprocess
import sys
import threading
from contextlib import AbstractContextManager, nullcontext, suppress
from functools import partial
from pathlib import Path
from typing import Any

from benchlib import devices
from benchlib.core import profiles
from benchlib.core.clock import time
from benchlib.core.profiles import Frame, Profiler
from benchlib.measure.turns import queued_seconds, worked_seconds
from benchlib.measure.wakers import Wakers

_PR_SET_PTRACER = 0x59616D61
_LOOK_SECONDS, _PATIENCE_SECONDS = 0.002, 30
# A thread that works for less of the time mostly sleeps.
_LEAST_WORK = 0.05
# py-spy looks for new processes ten times a second, and takes as long again to read one.
_HOLD_SECONDS, _MOST_HOLDS = 0.3, 20
_UNMARKED = nullcontext()


class Recording:
    """This one records nothing."""

    # For how long `hold_forks` has kept the main thread, which the work must take off its clock.
    held_seconds: float = 0

    def start(self, is_childless: bool = False, core: int | None = None) -> None:
        """With `is_childless`, the work is known to start no process. `core` is the only one that it will use."""

    def hold_forks(self) -> None:
        """From now on, both sides of a fork wait for the profiler to find the child, so that it sees all its work."""

    def mark(self, calls: int) -> AbstractContextManager[object]:
        return _UNMARKED

    def stop(self, seconds: float = 0) -> None:
        """`seconds` is the time of a call by the trial's own clock."""


_current = Recording()


def is_wanted() -> bool:
    return os.environ.get(profiles.PROFILER) in (Profiler.STACKS, Profiler.OPERATORS)


def timed(calls: int = 1) -> AbstractContextManager[object]:
    """Goes around so many calls and the readings of the clock. A profile holds only what happens inside."""
    return _current.mark(calls)


def held_seconds() -> float:
    return _current.held_seconds


def claim() -> Recording:
    """A trial has one profile: of its first timed work, on the rank that gets there first."""
    global _current
    _current = Recording()
    if is_wanted():
        with suppress(FileExistsError):
            (notes := Path(os.environ[profiles.FOLDER], profiles.NOTES_FILE)).touch(exist_ok=False)
            _current = _Stacks(notes) if os.environ[profiles.PROFILER] == Profiler.STACKS else _Operators(notes)
    return _current


def admit_sampler() -> None:
    """Yama lets a process read only its descendants, unless others name it. py-spy will be a child of this one."""
    if os.environ.get(profiles.PROFILER) == Profiler.STACKS:
        prctl, zeros = ctypes.CDLL(None).prctl, [ctypes.c_ulong(0)] * 3
        arguments = _PR_SET_PTRACER, ctypes.c_ulong(os.getpid()), *zeros
        prctl(*arguments)  # it fails without Yama, where nothing is needed
        os.register_at_fork(after_in_child=lambda: prctl(*arguments))


class _Noted(Recording):
    def __init__(self, notes: Path) -> None:
        self._notes = notes

    def _conclude(self, **notes: Any) -> None:
        global _current
        _current = Recording()
        self._notes.write_text(json.dumps(notes))
        os.write(2, f"{profiles.END_MARK}\n".encode())


class _Stacks(_Noted):
    def __init__(self, notes: Path) -> None:
        super().__init__(notes)
        self._spy: subprocess.Popen[bytes] | None = None
        self._marks: set[tuple[str, str]] = set()

    def start(self, is_childless: bool = False, core: int | None = None) -> None:
        if self._spy:
            return
        admit_sampler()
        output, log = (self._notes.with_name(name) for name in (profiles.SAMPLES_FILE, profiles.LOG_FILE))
        command = profiles.py_spy_command(os.environ[profiles.PY_SPY], os.getpid(), str(output), is_childless)
        own_cores = os.sched_getaffinity(0)
        # On the work's core it would stop the work, and take several samples of one moment.
        cores = set(json.loads(os.environ[profiles.CORES]))
        os.sched_setaffinity(0, cores - {core} or cores)
        with log.open("wb") as stream:
            self._spy = subprocess.Popen(command, stdin=subprocess.DEVNULL, stdout=stream, stderr=stream)
        os.sched_setaffinity(0, own_cores)
        deadline = time.perf_counter() + _PATIENCE_SECONDS
        # It prints two lines once it has attached.
        while log.read_bytes().count(b"\n") < 2 and self._spy.poll() is None and time.perf_counter() < deadline:
            time.sleep(_LOOK_SECONDS)
        self._attached, self._queued = time.perf_counter(), self._queued_by_thread()
        self._threads, self._wakers = _own_threads(), Wakers()

    def hold_forks(self) -> None:
        parent, is_held = os.getpid(), False

        def decide() -> None:
            nonlocal is_held
            is_ours = _current is self and os.getpid() == parent
            is_main = threading.current_thread() is threading.main_thread()
            is_held = is_ours and is_main and self.held_seconds < _MOST_HOLDS * _HOLD_SECONDS

        def hold() -> None:
            if is_held:
                started = time.perf_counter()
                time.sleep(_HOLD_SECONDS)
                self.held_seconds += time.perf_counter() - started

        os.register_at_fork(before=decide, after_in_parent=hold, after_in_child=hold)

    def _queued_by_thread(self) -> dict[Path, float]:
        assert self._spy
        with suppress(OSError):  # it may have ended
            return {thread: queued_seconds(str(thread)) for thread in Path(f"/proc/{self._spy.pid}/task").iterdir()}
        return {}

    def mark(self, calls: int) -> AbstractContextManager[object]:
        code = sys._getframe(2).f_code
        self._marks.add((code.co_filename, code.co_name))
        return _UNMARKED

    def stop(self, seconds: float = 0) -> None:
        assert self._spy
        waits = (queued - self._queued.get(thread, 0) for thread, queued in self._queued_by_thread().items())
        elapsed = time.perf_counter() - self._attached
        late, sleepers = min(max([0, *waits]) / elapsed, 1), {}
        for number, (worked, _) in _own_threads().items():
            if (before := self._threads.get(number)) and worked - before[0] < _LEAST_WORK * elapsed:
                sleepers[number] = before[1]
        wakers = [(number, target, seconds / elapsed) for number, target, seconds in self._wakers.stop()]
        self._spy.send_signal(signal.SIGINT)
        with suppress(subprocess.TimeoutExpired):  # the trial's end kills it, and its samples are then missing
            self._spy.wait(_PATIENCE_SECONDS)
        self._conclude(pid=os.getpid(), marks=sorted(self._marks), late=late, sleepers=sleepers, wakers=wakers)


def _own_threads() -> dict[int, tuple[float, Frame]]:
    """By the system's number for each, its time on a core so far, and where it is."""
    frames, found = sys._current_frames(), {}
    for thread in threading.enumerate():
        if (number := thread.native_id) and (frame := frames.get(thread.ident or 0)):
            place = Frame(frame.f_code.co_name, frame.f_code.co_filename)
            found[number] = worked_seconds(f"/proc/self/task/{number}"), place
    return found


class _Operators(_Noted):
    """Work that has not imported torch has no operators."""

    def __init__(self, notes: Path) -> None:
        super().__init__(notes)
        self._profiler: Any = None
        self._calls = 0

    def start(self, is_childless: bool = False, core: int | None = None) -> None:
        if (torch := sys.modules.get("torch")) and not self._profiler:
            from benchlib.measure import operators

            self._on_gpu = any(device.is_in_use() for device in devices.known().values())
            self._profiler = operators.profiler(self._on_gpu)
            self._profiler.start()
            self._range = partial(torch.profiler.record_function, operators.TIMED_RANGE)

    def mark(self, calls: int) -> AbstractContextManager[object]:
        if not self._profiler:
            return _UNMARKED
        self._calls += calls
        marked: AbstractContextManager[object] = self._range()
        return marked

    def stop(self, seconds: float = 0) -> None:
        profile = profiles.Profile()
        if self._profiler:
            from benchlib.measure import operators

            self._profiler.stop()
            profile = operators.profile_of(self._profiler, self._calls, self._on_gpu, seconds)
        profile.obstacle = "" if profile.stacks else "the work ran none of torch's operators"
        self._conclude(profile=vars(profile))
