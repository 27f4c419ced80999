"""What a profiled trial is told, and what it leaves. Such trials explain a verdict, and never enter one."""

from dataclasses import dataclass, field
from enum import StrEnum
from typing import NamedTuple

# A profiled trial's variables: its Profiler, the folder for its files, py-spy's path, and py-spy's cores.
PROFILER, FOLDER, PY_SPY, CORES = (f"BENCHLIB_PROFILE_{name}" for name in ("BY", "FOLDER", "PY_SPY", "CORES"))
# The files in that folder: what the trial notes itself, py-spy's samples, and what py-spy printed.
NOTES_FILE, SAMPLES_FILE, LOG_FILE = "benchlib-profile.json", "benchlib-samples.json", "benchlib-py-spy.log"
# A trial writes this to stderr after its profiled work, since its checks may compile more.
END_MARK = "--- the profile ends here"
# The series that holds a Profile.
PROFILED = "profiled"
# The names of a compiler's events, and of the time that torch's profiler gives to no operator.
GRAPH_BREAK, RECOMPILATION, BETWEEN_OPERATORS = "graph break", "recompilation", "time between operators"


class Profiler(StrEnum):
    # py-spy samples Python's stacks during the timed work.
    STACKS = "stacks"
    # torch's profiler times its operators.
    OPERATORS = "operators"
    # The system's counters for a whole program, with py-spy's samples where it runs Python.
    PROGRAM = "program"


class Frame(NamedTuple):
    name: str
    file: str = ""
    line: int = 0


class CompilerEvent(NamedTuple):
    what: str
    file: str
    line: int
    reason: str


@dataclass
class Profile:
    """Of one trial."""

    # Each stack, outermost frame first, with its share of the time. What they leave of 1 was not seen.
    stacks: list[tuple[list[Frame], float]] = field(default_factory=list)
    # How many samples would make up all of the time; 0 where the shares were measured and not sampled.
    samples: float = 0
    # The share of the time for which the sampler waited for a core. It makes those samples up later, all at once.
    late: float = 0
    # For one unit of work: calls of each operator, or the system's counters.
    counts: dict[str, float] = field(default_factory=dict)
    events: list[CompilerEvent] = field(default_factory=list)
    # A program's own time, without that of starting and ending the profiler.
    seconds: float | None = None
    # For a program, the same time by process, which serves where too little of it is Python's.
    processes: list[tuple[list[Frame], float]] = field(default_factory=list)
    # Why it has no stacks.
    obstacle: str = ""


def py_spy_command(py_spy: str, pid: int, output: str, is_childless: bool) -> list[str]:
    """It never pauses the process. Following children costs it twice as much, so it then samples half as often."""
    options = ["--format=speedscope", "--nonblocking", "--idle", "--full-filenames"]
    options += ["--rate=2000"] if is_childless else ["--rate=1000", "--subprocesses"]
    return [py_spy, "record", f"--pid={pid}", f"--output={output}", *options]
