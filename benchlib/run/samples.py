"""From py-spy's samples of all threads and processes to the shares of the main thread's time."""

import linecache
import re
from collections import Counter, defaultdict
from collections.abc import Iterable
from pathlib import Path
from typing import Any, NamedTuple

import benchlib
from benchlib.core.profiles import Frame, Profile
from benchlib.store.files import is_users

_Stack = tuple[Frame, ...]
_Counts = Counter[_Stack]
_PACKAGE = Path(benchlib.__file__).parent
_HARNESS = tuple(f"{_PACKAGE / name}/" for name in ("measure", "devices", "run", "core"))
# Its wrappers stand in the stacks of the work's own waits.
_WAKERS = str(_PACKAGE / "measure" / "wakers.py")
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


class _Thread(NamedTuple):
    number: str
    name: str
    stacks: _Counts


def profile_of(recorded: dict[str, Any], notes: dict[str, Any]) -> Profile:
    """While the main thread waits, its time goes to those that it waits for, as far as they worked."""
    processes = _processes(recorded, notes["pid"])
    (_, _, main), *others = processes.pop(notes["pid"], [_Thread("", "", _Counts())])
    woken = _woken(others, notes.get("wakers", []), main.total())
    if "marks" in notes:
        main = _on_the_clock(main, {tuple(mark) for mark in notes["marks"]})
    if not (total := main.total()):
        return Profile(obstacle="the work was over before py-spy had a sample of it")
    # A pool's thread stands in a queue before the work begins. One that slept elsewhere, and still does, is no helper.
    sleepers = {number for number, place in notes.get("sleepers", {}).items() if not _is_waiting((Frame(*place),))}
    helpers = _at_work((thread for thread in others if thread.number not in sleepers), "other threads") - woken
    children = sum(map(_of_child, processes.values()), _Counts())
    is_monitor = notes.get("is_monitor")
    waiting = _Counts({stack: count for stack, count in main.items() if is_monitor or _is_waiting(stack)})
    counts, left = _Counts() if is_monitor else main - waiting, waiting.total()
    # A wait that no thread is known to have ended is likelier to be for a process. A command notes no wakers.
    order = [woken, children, helpers] if "wakers" in notes else [helpers + children]
    for takers in order if is_monitor else [*order, waiting]:
        counts += (taken := _at_most(takers, left))
        left -= taken.total()
    stacks = [(list(stack), count / total) for stack, count in counts.items() if count / total > 1e-9]
    return Profile(stacks, total, notes.get("late", 0))


def _processes(recorded: dict[str, Any], pid: int) -> dict[int, list[_Thread]]:
    """The main thread of each comes first. Without names, as before `threading` is imported, it lives longest."""
    frames = [Frame(frame["name"], frame["file"] or "", frame["line"] or 0) for frame in recorded["shared"]["frames"]]
    processes = defaultdict[int, list[_Thread]](list)
    for thread in recorded["profiles"]:
        if found := _THREAD.fullmatch(thread["name"]):
            stacks = _Counts()
            for places, count in Counter(map(tuple, thread["samples"])).items():
                stack = tuple(frames[place] for place in places if frames[place].file not in ("", _WAKERS))
                stacks[stack or _NO_FRAME] += count
            processes[int(found[1] or pid)].append(_Thread(found[2], found[3], stacks))
    for threads in processes.values():
        threads.sort(key=lambda thread: (thread.name != "MainThread", -thread.stacks.total()))
    return processes


def _woken(threads: list[_Thread], wakers: list[tuple[int, str, float]], samples: float) -> _Counts:
    """The work of each thread that woke the main one, for as long as that waited for it."""
    numbers, waited = {thread.number for thread in threads}, defaultdict[tuple[str, str], float](float)
    for number, target, share in wakers:
        # py-spy takes a thread for an ended one whose memory it has, so brief ones are known by their function alone.
        waited[str(number) if str(number) in numbers else "", target] += share * samples
    found = _Counts()
    for (known, target), most in waited.items():
        work = _at_work((thread for thread in threads if known in ("", thread.number)), "other threads")
        its = {stack: count for stack, count in work.items() if stack[1:] and stack[1].name.split(".")[-1] == target}
        found += _at_most(_Counts(its), most)
    return found


def _of_child(threads: list[_Thread]) -> _Counts:
    """As in the trial's own process, its other threads count only while its main one waits."""
    waits = sum(count for stack, count in threads[0].stacks.items() if _is_waiting(stack))
    return _at_work(threads[:1], "child processes") + _at_most(_at_work(threads[1:], "child processes"), waits)


def _at_most(counts: _Counts, total: float) -> _Counts:
    scale = min(total / (counts.total() or 1), 1)
    return _Counts({stack: count * scale for stack, count in counts.items()})


def _at_work(threads: Iterable[_Thread], where: str) -> _Counts:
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
