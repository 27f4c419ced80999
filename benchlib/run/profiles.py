"""The round job's side of a profiled trial: its variables, and a Profile from the files that it leaves."""

import json
import linecache
import os
import re
import shutil
import sys
import sysconfig
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple

import benchlib
from benchlib.core import profiles
from benchlib.core.profiles import GRAPH_BREAK, RECOMPILATION, CompilerEvent, Frame, Profile, Profiler
from benchlib.store.files import is_users, read_cache
from benchlib.store.secrets import Secrets

_Stack = tuple[Frame, ...]
_Counts = Counter[_Stack]
_PROGRAM = str(Path(__file__).with_name("processes") / "profiled_program.py")
_PACKAGE = Path(benchlib.__file__).parent
_HARNESS = tuple(f"{_PACKAGE / name}/" for name in ("measure", "devices", "run", "core"))
_KINDS = f"{_PACKAGE / 'kinds'}/"
# The stack of timed work that has no Python frame.
_BARE_CALL = (Frame("the call itself"),)
_NO_FRAME = (Frame("Python's start and exit"),)
# A thread whose innermost frame lies here waits for another thread or process.
_WAITS = re.compile(
    r"/python[\d.]*t?/(threading|selectors|queue|subprocess|(multiprocessing|concurrent/futures)/\w+)\.py"
)
# A forked worker has its parent's frames below this one.
_BOOTSTRAP = re.compile(r"/(threading|multiprocessing/process)\.py")
_THREAD = re.compile(r'(?:Process (\d+) )?Thread (\w+) "(.*)"', re.DOTALL)
_COMPILER_EVENTS = {
    GRAPH_BREAK: re.compile(
        r"Graph break .*?in user code at (.+):(\d+)\nGraph Break Reason: (?:Encountered graph break.*\s*)?(.*)"
    ),
    RECOMPILATION: re.compile(r"Recompiling function \S+ in (.+):(\d+)\n.*\n.*? - (?:[\d/]+: )?(.*)"),
}
_LOG_PREFIX = re.compile(r"^[VIWE]\d{4} \S+ \d+ \S+\](?: \[[\d/_!]+\])? \[__\w+\] ?", re.MULTILINE)
_LONGEST_LOG_BYTES, _LONGEST_REASON = 16 << 20, 120


class _Thread(NamedTuple):
    number: str
    name: str
    stacks: _Counts


def py_spy() -> str | None:
    """It is installed beside benchlib, whose folder need not be on PATH."""
    folders = [sysconfig.get_path("scripts"), sysconfig.get_path("scripts", "posix_user"), *os.get_exec_path()]
    return shutil.which("py-spy", path=os.pathsep.join(folders))


def variables(profiler: Profiler) -> dict[str, str]:
    logs = ",".join(filter(None, [os.environ.get("TORCH_LOGS"), "graph_breaks,recompiles"]))
    found = {profiles.PROFILER: str(profiler), profiles.FOLDER: "{private}", "TORCH_LOGS": logs}
    return found | {profiles.PY_SPY: py_spy() or "py-spy", profiles.CORES: json.dumps(list(os.sched_getaffinity(0)))}


def wrapped(argv: Sequence[str], environment: dict[str, str]) -> Sequence[str]:
    """The command that runs a program, under the profiler if its trial has one."""
    if environment.get(profiles.PROFILER) != Profiler.PROGRAM:
        return argv
    notes, log, samples = (
        os.path.join(environment[profiles.FOLDER], name)
        for name in (profiles.NOTES_FILE, profiles.LOG_FILE, profiles.SAMPLES_FILE)
    )
    sampling = profiles.py_spy_command(environment[profiles.PY_SPY], 0, samples, is_childless=False)
    return [sys.executable, "-I", "-S", _PROGRAM, notes, log, json.dumps(sampling), *argv]


def collect(folder: Path, stderr: Path, secrets: Secrets) -> dict[str, Any]:
    """A finished trial's Profile, as a record holds it."""
    if not (notes := read_cache(folder / profiles.NOTES_FILE)):
        return vars(Profile(obstacle="this way of measuring cannot be profiled"))
    if "profile" in notes:
        profile = Profile(**notes["profile"])
    else:
        profile = _of_program(notes, folder) if "processes" in notes else _sampled(notes, folder)
    profile.events = list(dict.fromkeys(_compiler_events(stderr, secrets)))
    return vars(profile)


def _sampled(notes: dict[str, Any], folder: Path) -> Profile:
    """The shares of the main thread's time. While it waits, its time goes to the threads and processes that work."""
    if not (recorded := read_cache(folder / profiles.SAMPLES_FILE)):
        return Profile(obstacle=_why_no_samples(folder / profiles.LOG_FILE))
    # A pool's thread stands in a queue before the work begins. One that slept elsewhere, and still does, is no helper.
    sleepers = {number for number, place in notes.get("sleepers", {}).items() if not _is_waiting((Frame(*place),))}
    main, helpers, background = _threads(recorded, notes["pid"], sleepers)
    if "marks" in notes:
        main = _on_the_clock(main, {tuple(mark) for mark in notes["marks"]})
    if not (total := main.total()):
        return Profile(obstacle="the work was over before py-spy had a sample of it")
    is_monitor = notes.get("is_monitor")
    waiting = _Counts({stack: count for stack, count in main.items() if is_monitor or _is_waiting(stack)})
    counts = _Counts() if is_monitor else main - waiting
    left = waiting.total()
    # The background gets only what the helpers leave, since it may be a slow source that the main thread waits for.
    for takers in (helpers, background) if is_monitor else (helpers, background, waiting):
        counts += (taken := _at_most(takers, left))
        left -= taken.total()
    stacks = [(list(stack), count / total) for stack, count in counts.items() if count / total > 1e-9]
    return Profile(stacks, total, notes.get("late", 0))


def _at_most(counts: _Counts, total: float) -> _Counts:
    scale = min(total / (counts.total() or 1), 1)
    return _Counts({stack: count * scale for stack, count in counts.items()})


def _threads(recorded: dict[str, Any], pid: int, sleepers: set[str]) -> tuple[_Counts, _Counts, _Counts]:
    """The samples of that process's main thread, those in which its helpers worked, and those of its sleepers."""
    frames = [Frame(frame["name"], frame["file"] or "", frame["line"] or 0) for frame in recorded["shared"]["frames"]]
    processes = defaultdict[int, list[_Thread]](list)
    for thread in recorded["profiles"]:
        if found := _THREAD.fullmatch(thread["name"]):
            stacks = _Counts()
            for places, count in Counter(map(tuple, thread["samples"])).items():
                stacks[tuple(frames[place] for place in places if frames[place].file) or _NO_FRAME] += count
            processes[int(found[1] or pid)].append(_Thread(found[2], found[3], stacks))
    main, helpers, background = _Counts(), _Counts(), _Counts()
    for process, threads in processes.items():
        # A program that has not imported `threading` has no names for its threads. The main one lives longest.
        *others, first = sorted(threads, key=lambda thread: (thread.name == "MainThread", thread.stacks.total()))
        if process == pid:
            main = first.stacks
            for thread in others:
                (background if thread.number in sleepers else helpers).update(_at_work([thread], "other threads"))
        else:  # as in this process, its other threads count only while its main one waits
            waits = sum(count for stack, count in first.stacks.items() if _is_waiting(stack))
            helpers += _at_work([first], "child processes") + _at_most(_at_work(others, "child processes"), waits)
    return main, helpers, background


def _at_work(threads: list[_Thread], where: str) -> _Counts:
    found = _Counts()
    for stack, count in (entry for thread in threads for entry in thread.stacks.items()):
        if not (stack == _NO_FRAME or _is_waiting(stack) or stack[-1].file.startswith(_HARNESS)):
            start = max((at + 1 for at, frame in enumerate(stack) if _BOOTSTRAP.search(frame.file)), default=0)
            found[Frame(where), *(frame for frame in stack[start:] if not frame.file.startswith(_KINDS))] += count
    return found


def _on_the_clock(stacks: _Counts, marks: set[tuple[str, ...]]) -> _Counts:
    """From the frame that reads the clock on, and without the harness's own work.

    That is little, but a busy machine takes the core away at system calls, so samples pile up where a clock is read.
    """
    timed = _Counts()
    for stack, count in stacks.items():
        if marks:
            starts = [at + 1 for at, frame in enumerate(stack) if (frame.file, frame.name.rpartition(".")[2]) in marks]
        else:  # a script calls the harness, and not the harness the script
            starts = [at for at, frame in enumerate(stack) if is_users(frame.file)][:1]
        if not starts or any(frame.file.startswith(_HARNESS) for frame in stack[starts[-1] :]):
            continue
        inner, last = stack[starts[-1] :], stack[-1]
        if marks and not inner and "time." in linecache.getline(last.file, last.line):
            continue
        if marks or not last.file.startswith(_KINDS):
            timed[tuple(frame for frame in inner if not frame.file.startswith(_KINDS)) or _BARE_CALL] += count
    return timed


def _is_waiting(stack: _Stack) -> bool:
    """A listener waits too, such as the one with which each of a DataLoader's workers hands over its tensors."""
    last = stack[-1]
    return bool(_WAITS.search(last.file)) or (last.file.endswith("/socket.py") and last.name.endswith("accept"))


def _why_no_samples(log: Path) -> str:
    printed = log.read_text(errors="replace").strip() if log.exists() else ""
    if not re.search("permission denied|not permitted", printed, re.IGNORECASE):
        return f"py-spy gave no samples: {printed.splitlines()[0]}" if printed else "py-spy gave no samples"
    with suppress(OSError, ValueError):
        if (scope := int(Path("/proc/sys/kernel/yama/ptrace_scope").read_text())) > 1:
            return (
                f"this system forbids sampling a process, since kernel.yama.ptrace_scope is {scope}; 1 would allow it"
            )
    return "this system forbids sampling a process; in a container, allow that with --cap-add SYS_PTRACE"


def _of_program(notes: dict[str, Any], folder: Path) -> Profile:
    seconds = notes["finished"] - notes["started"]
    profile = _sampled(notes, folder) if notes["pid"] else Profile()
    if profile.stacks:  # py-spy took some time to attach
        seen = max(notes["finished"] - notes["attached"], 1e-6) / seconds
        profile.stacks, profile.samples = [(s, share * seen) for s, share in profile.stacks], profile.samples / seen
    times, queued = defaultdict[_Stack, float](float), 0.0
    for is_first, name, cpu, system_share, waited in notes["processes"]:
        process, queued = Frame("the program" if is_first else name), queued + waited
        times[process, Frame("user time")] += cpu * (1 - system_share)
        times[process, Frame("system time")] += cpu * system_share
    worked = max(notes["user"] + notes["system"], sum(times.values()))
    times[Frame("processes too brief to be seen"),] = worked - sum(times.values())
    # The wait for a core is other programs' doing. Processes that work side by side share the time.
    waiting = max(seconds - worked - queued, 0)
    busy = 1 - waiting / (waiting + min(worked, seconds) or 1)
    profile.processes = [(list(stack), busy * own / worked) for stack, own in times.items() if own > 0]
    profile.processes.append(([Frame("waiting")], 1 - busy))
    profile.seconds, profile.counts = seconds, notes["counts"]
    return profile


def _compiler_events(stderr: Path, secrets: Secrets) -> Iterator[CompilerEvent]:
    """From the log that TORCH_LOGS asks for."""
    if not stderr.exists():
        return
    with stderr.open("rb") as stream:
        log = stream.read(_LONGEST_LOG_BYTES).decode(errors="replace").partition(profiles.END_MARK)[0]
    log = _LOG_PREFIX.sub("", log)
    for what, pattern in _COMPILER_EVENTS.items():
        for file, line, reason in pattern.findall(log):
            said = reason.partition("  #")[0]  # a guard ends with its source
            yield CompilerEvent(what, file, int(line), secrets.masked(said.strip())[:_LONGEST_REASON])
