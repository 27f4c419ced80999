"""The round job's side of a profiled trial: its variables, and a Profile from the files that it leaves."""

import json
import os
import re
import shutil
import sys
import sysconfig
from collections import defaultdict
from collections.abc import Iterator, Sequence
from contextlib import suppress
from pathlib import Path
from typing import Any

from benchlib.core import profiles
from benchlib.core.profiles import GRAPH_BREAK, RECOMPILATION, CompilerEvent, Frame, Profile, Profiler
from benchlib.run import samples
from benchlib.store.files import read_cache
from benchlib.store.secrets import Secrets

_PROGRAM = str(Path(__file__).with_name("processes") / "profiled_program.py")
_COMPILER_EVENTS = {
    GRAPH_BREAK: re.compile(
        r"Graph break .*?in user code at (.+):(\d+)\nGraph Break Reason: (?:Encountered graph break.*\s*)?(.*)"
    ),
    RECOMPILATION: re.compile(r"Recompiling function \S+ in (.+):(\d+)\n.*\n.*? - (?:[\d/]+: )?(.*)"),
}
_LOG_PREFIX = re.compile(r"^[VIWE]\d{4} \S+ \d+ \S+\](?: \[[\d/_!]+\])? \[__\w+\] ?", re.MULTILINE)
_LONGEST_LOG_BYTES, _LONGEST_REASON = 16 << 20, 120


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
    notes, log, output = (
        os.path.join(environment[profiles.FOLDER], name)
        for name in (profiles.NOTES_FILE, profiles.LOG_FILE, profiles.SAMPLES_FILE)
    )
    sampling = profiles.py_spy_command(environment[profiles.PY_SPY], 0, output, is_childless=False)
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
    if not (recorded := read_cache(folder / profiles.SAMPLES_FILE)):
        return Profile(obstacle=_why_no_samples(folder / profiles.LOG_FILE))
    return samples.profile_of(recorded, notes)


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
    times, queued = defaultdict[tuple[Frame, ...], float](float), 0.0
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
