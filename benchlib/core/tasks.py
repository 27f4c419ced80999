"""What passes between the harness and a trial or a conversion."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from benchlib.core.settings import Settings

Status = Literal["ok", "unsupported", "oom", "timeout", "invalid", "error"]
# A count stays whole as it is read from a file, which a field of plain floats would not.
Metrics = dict[str, int | float]
Observed = dict[str, bool | int | float | str]
FAILED = ("oom", "timeout", "invalid", "error")
RETRIED = ("timeout", "error")
# The metric that is 1 if a model met the spec's `quality`, and else 0.
REACHED = "reached_target"
# Starts the name of a metric that is quoted, not measured.
PUBLISHED = "published_"
# The series that holds the start and end of each stretch of timed work, on time.perf_counter.
TIMED = "timed"
# The series that names the figures which a program printed itself.
PRINTED = "printed"
# What a trial observes of a metric in a log, and how the caveat ends for a program that leaves work running.
PRINTED_UNIT, CUT_OFF = "the metric's unit", "whose work was cut off and is not timed"
# Starts the reason for a check that was left out, if that leaves nothing in doubt. The answer then omits it.
INAPPLICABLE = "does not apply, since "
# The metric that times the programs which a trial ran before the one that it measured.
OFF_CLOCK = "off_clock_seconds"
# In place of a hash in `Outcome.derived`: the file may be a cache or data.
UNCHECKED = "unchecked"


@dataclass
class Outcome:
    status: Status = "ok"
    reason: str = ""
    metrics: Metrics = field(default_factory=dict)
    # Metrics that could not be measured, each with why.
    unmeasured: dict[str, str] = field(default_factory=dict)
    # Metrics that all trials copy from one measurement, which therefore has no interval.
    measured_once: list[str] = field(default_factory=list)
    # Metrics that a run ended before reaching, each with the value that it would have exceeded.
    at_least: Metrics = field(default_factory=dict)
    series: dict[str, Any] = field(default_factory=dict)
    checks: list[str] = field(default_factory=list)
    # Checks that could not apply, each with why.
    unchecked: dict[str, str] = field(default_factory=dict)
    warnings: list[str] = field(default_factory=list)
    # Ways in which this trial's work differs from its rivals'. They stand beside the verdict.
    caveats: list[str] = field(default_factory=list)
    # Hashes of files that the result turned out to depend on, and that its key does not cover.
    files: dict[str, str] = field(default_factory=dict)
    imports: dict[str, str] = field(default_factory=dict)
    # The state of each file, folder, program and model that it was seen to use. See components/used.py.
    used: dict[str, str] = field(default_factory=dict)
    # Those of `files`, and of what it might have used, that changed while it ran: its outputs, most likely.
    written: list[str] = field(default_factory=list)
    # Inputs that no longer had the content that its key covers.
    unsteady: list[str] = field(default_factory=list)
    # What it really did, for the summary to note where rivals differ though the spec did not ask them to.
    observed: Observed = field(default_factory=dict)
    # For each of the task's `copies` that it read: the hashes of the copies that it took.
    read: dict[str, list[str]] = field(default_factory=dict)
    # The files that it read and shares with its rivals, and of those it can make itself, the hash of what it makes.
    shared_read: list[str] = field(default_factory=list)
    derived: dict[str, str] = field(default_factory=dict)
    # For how long it was stopped, or the machine suspended.
    paused_seconds: float = 0


@dataclass
class Task:
    """All that a fresh process needs for one trial or one conversion."""

    kind: str
    settings: Settings
    spec_folder: str
    smoke: bool = False
    seed: int = 0
    # The headline metric, where the spec names its own.
    metric: str | None = None
    data: str | None = None
    # The converted data that a model is evaluated on.
    held_out: str | None = None
    # Where a copy of that data lies in S3.
    remote: str | None = None
    format: str | None = None
    format_options: Settings = field(default_factory=dict)
    # For a conversion: the folder through which the dataset's samples reach each format's writer.
    spool: str | None = None
    # What its libraries need in the environment. `{private}` stands for a folder that only this task has.
    variables: dict[str, str] = field(default_factory=dict)
    # For a program that chooses its own threads: the only variables for them that it gets.
    own_threads: dict[str, str] | None = None
    unsupported: str | None = None
    # What its record is to say of its revision, and why that could not be checked out or built.
    commit: dict[str, str] = field(default_factory=dict)
    broken: str | None = None
    # The root of the checkout that it runs in. Its writes to the user's files then stay private.
    checkout: str | None = None
    # Whether all that it writes is dropped, wherever that is, and with or without a checkout.
    private_writes: bool = False
    # Whether it notes which of the files that it shares with its rivals it reads, and those that it must do without.
    notes_shared_reads: bool = False
    hidden: list[str] = field(default_factory=list)
    # A file of code that needs compiling, and differs between its rivals. It then may start no binary of the user's.
    compiled_change: str | None = None
    # Packages and modules whose file has another name than they are imported by.
    renamed_modules: dict[str, str] = field(default_factory=dict)
    # What its `target` stands for, and how many processes on each of how many nodes take one GPU each.
    device: str = "cpu"
    ranks: int = 1
    nodes: int = 1
    # What the key covers, with hashes: the user's code, other inputs, and a built-in dataset's files.
    pinned: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    fingerprint: str | None = None
    # Folders that a command imports from after `source`.
    import_path: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Texts that may name a file, or with True also a folder or glob: an input, unless the task writes to it.
    watched: dict[str, bool] = field(default_factory=dict)
    # The files that differ between its rivals' checkouts, each with its copies' planned content by path.
    copies: dict[str, dict[str, str]] = field(default_factory=dict)
    # Whether it may start from a fork server, and what that should have imported.
    forks: bool = False
    preload: list[str] = field(default_factory=list)
    # Why it cannot take turns with its rivals, or None if it can; and whether the spec says `turns: true`.
    why_whole: str | None = "its kind takes none"
    asks_for_turns: bool = False
    # Whether each call gets new inputs, since a rival needs that. They are colder, which must not fall on one side.
    fresh_inputs: bool = False
    # Where the round job listens while it takes turns, and the core from which all rivals then count theirs.
    turn_line: str | None = None
    first_core: int | None = None
    # What the spec's `metric` says besides its name and direction.
    metric_keys: dict[str, Any] = field(default_factory=dict)
    # From the last valid trial of the same configuration, so that what does not vary is done once.
    earlier_metrics: Metrics = field(default_factory=dict)
    earlier_observed: Observed = field(default_factory=dict)
    # For a benchmark: trials of one `suite` and repeat run together, those of one `side` in one process, by `number`.
    suite: str = ""
    side: str = ""
    number: int = 0
    # Whether it or one of its rivals is known to have that benchmark.
    is_listed: bool = False
    # For such a process: the fields of each core.suites.Part that it measures, and how many the whole round has.
    parts: list[dict[str, Any]] = field(default_factory=list)
    parts_in_round: int = 1
    # A folder, not yet made, that the configuration's trials within this job hand on to one another.
    kept: str | None = None

    @property
    def is_vetted(self) -> bool:
        """Whether its configuration has passed the checks that need not be repeated."""
        return bool(self.earlier_metrics)

    @property
    def folder(self) -> Path:
        return Path(self.spec_folder)


@dataclass
class Conversion:
    """One dataset in one format. Conversions with the same `origin` share one reading."""

    origin: str
    reading: Task
    writing: Task
    # It is on disk already, and only its copy in S3 is to be seen to.
    stored: bool = False


@dataclass
class Exit:
    """How a process ended."""

    status: Status
    reason: str
    seconds: float
    last_line: str
    # The resident memory of its largest process.
    peak_bytes: int | None = None
    # The names of the processes that it left running.
    abandoned: Sequence[str] = ()
    # The files that hold all of its `stdout` and `stderr`, until the task's next process starts.
    outputs: dict[str, Path] = field(default_factory=dict)


class Launcher(Protocol):
    """Starts a task's process, with its environment, time limit and log."""

    def program(
        self, argv: Sequence[str], timeout: float | None, cwd: Path | None = None, off_clock_as: str = ""
    ) -> Exit:
        """With `off_clock_as`, its name in the log, it gets no telemetry and takes no turns."""

    def function(self, reference: str, timeout: float | None) -> Outcome:
        """Call `module:name` with the task, in a process of its own."""
