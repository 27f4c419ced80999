"""What components promise, and what passes between the harness and a trial."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, Literal, NamedTuple, Protocol

from benchlib.core.options import Option
from benchlib.core.settings import Settings

Status = Literal["ok", "unsupported", "oom", "timeout", "invalid", "error"]
FAILED = ("oom", "timeout", "invalid", "error")
RETRIED = ("timeout", "error")
# The metric that is 1 if a model met the spec's `quality`, and else 0.
REACHED = "reached_target"
# Starts the name of a metric that is quoted, not measured.
PUBLISHED = "published_"
# The series that holds the start and end of each stretch of timed work, on time.perf_counter.
TIMED = "timed"
# torch imports it for the first optimizer, or to count operations, which takes as long as importing torch.
DYNAMO = "torch._dynamo"


class Refusal(Exception):
    """Input that benchlib cannot accept. Each argument is one line for the user; nothing has run."""

    def __str__(self) -> str:
        return "\n".join(self.args)


class Invalid(Exception):
    """A trial's own check failed."""


class Unsupported(Exception):
    """The library cannot run this configuration."""


class Failure(Exception):
    """A trial cannot go on, for a cause that the user can mend. It ends as `error`, so the next run retries it."""


class Batch(NamedTuple):
    """A batch whose samples can be checked: their ids, the images and their labels."""

    ids: Any
    inputs: Any
    targets: Any


class Metric(NamedTuple):
    name: str
    better: str


@dataclass
class Outcome:
    status: Status = "ok"
    reason: str = ""
    metrics: dict[str, float] = field(default_factory=dict)
    # Metrics that could not be measured, each with why.
    unmeasured: dict[str, str] = field(default_factory=dict)
    # Metrics that all trials copy from one measurement, which therefore has no interval.
    measured_once: list[str] = field(default_factory=list)
    # Metrics that a run ended before reaching, each with the value that it would have exceeded.
    at_least: dict[str, float] = field(default_factory=dict)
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
    # Those of `files` that changed while it ran: its outputs, most likely.
    written: list[str] = field(default_factory=list)
    # Inputs that no longer had the content that its key covers.
    unsteady: list[str] = field(default_factory=list)
    # What it really did, for the summary to note where rivals differ though the spec did not ask them to.
    observed: dict[str, int | str] = field(default_factory=dict)
    # Whether its process came from a fork server.
    forked: bool = False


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
    unsupported: str | None = None
    # What its `target` stands for, and how many processes take one GPU each.
    device: str = "cpu"
    ranks: int = 1
    # What the key covers, with hashes: the user's code, other inputs, and a built-in dataset's files.
    pinned: dict[str, str] = field(default_factory=dict)
    inputs: dict[str, str] = field(default_factory=dict)
    fingerprint: str | None = None
    # Folders that a command imports from after `source`.
    import_path: list[str] = field(default_factory=list)
    warnings: list[str] = field(default_factory=list)
    # Texts that may name a file, or with True also a folder or glob: an input, unless the task writes to it.
    watched: dict[str, bool] = field(default_factory=dict)
    # Whether it may start from a fork server, and what that should have imported.
    forks: bool = False
    preload: list[str] = field(default_factory=list)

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
class Needs:
    """What a configuration's result depends on, besides its settings."""

    modules: list[str] = field(default_factory=list)  # benchlib's own
    libraries: list[str] = field(default_factory=list)
    plugins: list[str] = field(default_factory=list)
    preload: list[str] = field(default_factory=list)  # slow imports that its trial makes off the clock
    inputs: list[str] = field(default_factory=list)  # files that its settings name
    command: list[str] = field(default_factory=list)  # its words, with those of a shell's script
    watched: dict[str, bool] = field(default_factory=dict)
    format: str | None = None
    format_options: Settings = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    # The extra that brings the library under test. `benchlib install` gives it an environment of its own.
    extra: str | None = None
    unsupported: str | None = None


@dataclass
class Exit:
    """How a process ended."""

    status: Status
    reason: str
    seconds: float
    last_line: str
    # The resident memory of its largest process.
    peak_bytes: int | None = None


class Launcher(Protocol):
    """Starts a task's process, with its environment, time limit and log."""

    def program(self, argv: Sequence[str], timeout: float | None) -> Exit: ...

    def function(self, reference: str, timeout: float | None) -> Outcome:
        """Call `module:name` with the task, in a process of its own."""


class Component:
    summary: ClassVar[str]
    options: ClassVar[Mapping[str, Option]] = {}
    libraries: ClassVar[Sequence[str]] = ()
    # Modules to import before any clock starts.
    imports: ClassVar[Sequence[str]] = ()
    # See Task.variables.
    variables: ClassVar[Mapping[str, str]] = {}
    # Debian's names for what it needs besides Python packages.
    system_packages: ClassVar[Sequence[str]] = ()
    # The one kind that can use it, if there is only one.
    only_for: ClassVar[str | None] = None
    # The most that a smoke run allows of these options.
    smoke_limits: ClassVar[Mapping[str, int]] = {}

    def shrunk(self, options: Settings) -> Settings:
        return options | {name: min(options[name], most) for name, most in self.smoke_limits.items()}

    def review(self, options: Settings, folder: Path, /) -> Iterator[tuple[str, str]]:
        """Problems that a schema cannot see, as (option, message)."""
        return iter(())


class Kind(Component, ABC):
    headline: ClassVar[Metric]
    # Whether a spec may invent settings, and name its own headline metric.
    open_ended: ClassVar[bool] = False
    # Other places where a setting may be written.
    aliases: ClassVar[Mapping[str, str]] = {}
    # What to suggest for a name that people try, and that is no near spelling.
    hints: ClassVar[Mapping[str, str]] = {}
    # For a kind with a price: its cost metric, and the metric in seconds that is paid for.
    billed: ClassVar[tuple[str, str] | None] = None
    # The metrics that a run has only if it reaches its target.
    until_target: ClassVar[Sequence[str]] = ()

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        """With the defaults that follow from other settings, before any is reviewed."""
        return settings

    def doubts(self, settings: Settings, folder: Path) -> Iterator[str]:
        """Likely mistakes that need not be: what is missing here may be there when the trial runs."""
        return iter(())

    def placeholders(self, settings: Settings) -> set[str]:
        """The invented settings that this configuration uses."""
        return set()

    def settle(self, settings: Settings, written: set[str]) -> Settings:
        """The settings that really apply, given which of them the spec wrote."""
        return settings

    @abstractmethod
    def needs(self, settings: Settings, folder: Path) -> Needs: ...

    @abstractmethod
    def run(self, task: Task, launch: Launcher) -> Outcome:
        """Measure and check one trial."""
