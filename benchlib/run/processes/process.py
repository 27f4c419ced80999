"""Running one process on the clock, and leaving nothing of it behind."""

import os
import re
import shutil
import socket
import subprocess
import sys
import threading
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import IO, Any, NamedTuple

import psutil

from benchlib.components.interpreters import worker_python
from benchlib.core.tasks import Task
from benchlib.devices.cpu.usage import adopt_orphans, descendants, status_bytes
from benchlib.run.processes import leftovers
from benchlib.run.processes.freezing import Tree

# Leads the trial's process group. If the runner vanishes, even by `kill -9`, it runs its arguments and kills the group.
_GUARD = ["/bin/sh", "-c", """trap '' TERM HUP; echo; read _; "$@"; kill -9 0""", "guard"]
# The kernel adds up its counts of resident pages lazily.
_UNCOUNTED_BYTES = 1 << 20
_SWEEP = [sys.executable, "-P", "-m", leftovers.__name__]
_KILLING_SECONDS = 0.1
# A helper that only waits for the end of its input goes within this time.
_LINGERING_SECONDS = 0.05
_WORKER = str(Path(__file__).with_name("worker.py"))
# Without the last word, a shell need not fork. With `&` in its place, the program would ignore Ctrl-C.
_STUB = ["/bin/sh", "-c", '(echo >&0; read -r BENCHLIB_WORD && exec "$@" </dev/null); :', "sh"]
# A shell drops or resets any other variable, such as the functions that bash exports.
_SURVIVES_A_SHELL = re.compile(r"(?!(IFS|OPTIND|PPID|LINENO)$)[A-Za-z_]\w*", re.ASCII)
# For each tree that is supervised now, what kills it.
_KILLERS: set[Callable[[], None]] = set()

Outputs = tuple[IO[bytes], IO[bytes]]


class Finished(NamedTuple):
    returncode: int
    seconds: float
    timed_out: bool
    peak_bytes: int | None = None
    abandoned: Sequence[str] = ()


class Supervision(NamedTuple):
    group: int
    expired: threading.Event
    tree: Tree
    # Given the pid of a process that has started, it returns once that may run to its end.
    attend: Callable[[int], None] = lambda _: None
    # What a new process calls first, to get its view of the user's files.
    enter: Callable[[], None] | None = None


def worker_command(task: Task, *arguments: str) -> list[str]:
    return [worker_python(task.settings, task.folder) or task.settings["python"], "-P", _WORKER, *arguments]


def worker_arguments(command: Sequence[str]) -> Sequence[str]:
    return command[command.index(_WORKER) + 1 :]


@contextmanager
def supervised(timeout: float | None, tree: Tree, *scratches: leftovers.Scratch) -> Iterator[Supervision]:
    """At the timeout, by the tree's own clock, and at the end, the tree is killed. The last scratch is the task's."""
    adopt_orphans()  # so that even a daemon can be found and ended
    expired, done = threading.Event(), threading.Event()

    def kill() -> None:
        with tree.lock:
            scratches[-1].kill(tree.processes())

    def expire() -> None:
        deadline = tree.clock() + (timeout or threading.TIMEOUT_MAX / 2)
        while (left := deadline - tree.clock()) > 0:
            if done.wait(max(left, _KILLING_SECONDS) if tree.is_frozen else left):
                return
        expired.set()
        while not done.is_set():  # again, since the process may not have started yet
            kill()
            done.wait(_KILLING_SECONDS)

    # Popen.wait(timeout) polls, which would add up to 50 ms to the time.
    alarm = threading.Thread(target=expire)
    guarding = [*_GUARD, *_SWEEP, *(str(scratch.folder) for scratch in scratches)]
    with subprocess.Popen(guarding, stdin=subprocess.PIPE, stdout=subprocess.PIPE, process_group=0) as guard:
        assert guard.stdout
        guard.stdout.readline()  # its start-up is over before the clock starts
        tree.guard = guard.pid
        try:
            alarm.start()
            _KILLERS.add(kill)
            yield Supervision(guard.pid, expired, tree)
        finally:
            _KILLERS.discard(kill)
            done.set()
            alarm.join()
            scratches[-1].end(tree.processes)


def kill_running() -> None:
    """Kills the tree that is not frozen, so that the thread which waits for it unwinds."""
    for kill in list(_KILLERS):
        kill()


def start(
    argv: Sequence[str],
    cwd: Path,
    env: Mapping[str, str],
    outputs: Outputs,
    supervision: Supervision,
    pass_fds: Sequence[int] = (),
    stdin: int = subprocess.DEVNULL,
) -> "subprocess.Popen[bytes]":
    options: dict[str, Any] = {"stdin": stdin, "stdout": outputs[0], "stderr": outputs[1]}
    options |= {"pass_fds": pass_fds, "preexec_fn": supervision.enter}
    return subprocess.Popen(argv, cwd=cwd, env=env, process_group=supervision.group, **options)


def run(argv: Sequence[str], cwd: Path, env: Mapping[str, str], outputs: Outputs, supervision: Supervision) -> Finished:
    started = supervision.tree.clock()
    process = start(argv, cwd, env, outputs, supervision)
    finished = _await(process.pid, started, supervision)
    process.returncode = finished.returncode
    # A child starts from our own high-water mark, so up to that the figure is not its own.
    is_own = (finished.peak_bytes or 0) > status_bytes(os.getpid(), "VmHWM") + _UNCOUNTED_BYTES
    return finished if is_own else finished._replace(peak_bytes=None)


def run_from_stub(
    argv: Sequence[str], cwd: Path, env: Mapping[str, str], outputs: Outputs, supervision: Supervision
) -> Finished:
    """As `run`, but it also sees a peak of memory that lies far below our own.

    A process's peak includes that of the memory which it had before its `exec`, and for our own child that is all of
    Python. So a shell forks a tiny stub and is killed. We adopt the stub, and on a word from us it becomes the program.
    """
    kept = {name: value for name, value in env.items() if _SURVIVES_A_SHELL.fullmatch(name)}
    others = [f"{name}={value}" for name, value in env.items() if name not in kept]
    restorer = shutil.which("env", path=os.defpath)
    # A program that cannot start gets no stub, so that the error is the system's own.
    if not _can_start(argv[0], cwd, env) or (others and ("=" in argv[0] or not restorer)):
        return run(argv, cwd, env, outputs, supervision)
    words = [*_STUB, *([str(restorer), "--", *others] if others else []), *argv]
    ours, theirs = socket.socketpair()
    with ours:
        with theirs:
            shell = start(words, cwd, kept, outputs, supervision, stdin=theirs.fileno())
        with shell:
            try:
                forked = descendants(shell.pid) if ours.recv(1) else []
            finally:
                shell.kill()
        if forked and _is_adopted(forked[0]):
            started = supervision.tree.clock()
            with suppress(OSError):  # it was killed, which its exit status will show
                ours.sendall(b"\n")
            return _await(forked[0], started, supervision)
    return run(argv, cwd, env, outputs, supervision)


def _can_start(program: str, cwd: Path, env: Mapping[str, str]) -> bool:
    path = os.pathsep.join(str(cwd / entry) for entry in os.get_exec_path(env))
    return not program.startswith("-") and bool(shutil.which(cwd / program if "/" in program else program, path=path))


def _is_adopted(pid: int) -> bool:
    try:
        os.waitid(os.P_PID, pid, os.WEXITED | os.WNOHANG | os.WNOWAIT)
    except ChildProcessError:  # some sandboxes let no process adopt another
        return False
    return True


def _await(pid: int, started: float, supervision: Supervision) -> Finished:
    supervision.attend(pid)
    _, status, usage = os.wait4(pid, 0)
    seconds, timed_out = supervision.tree.clock() - started, supervision.expired.is_set()
    return Finished(
        os.waitstatus_to_exitcode(status), seconds, timed_out, 1024 * usage.ru_maxrss, _abandoned(supervision)
    )


def _abandoned(supervision: Supervision) -> list[str]:
    """The names of the processes that work on after their program has ended."""
    left, names = [proc for proc in supervision.tree.processes() if proc.pid != supervision.group], []
    for proc in psutil.wait_procs(left, timeout=_LINGERING_SECONDS)[1]:
        with suppress(psutil.Error):
            names += [] if leftovers.is_tracker(proc) or proc.status() == psutil.STATUS_ZOMBIE else [proc.name()]
    return sorted(set(names))
