"""What components promise, and how they refuse."""

from abc import ABC, abstractmethod
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from benchlib.core.options import Option, Schema
from benchlib.core.settings import Settings
from benchlib.core.tasks import Launcher, Outcome, Task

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
class Needs:
    """What a configuration's result depends on, besides its settings."""

    modules: list[str] = field(default_factory=list)  # benchlib's own, besides what the kind and its trial import
    libraries: list[str] = field(default_factory=list)
    plugins: list[str] = field(default_factory=list)
    code: list[Path] = field(default_factory=list)  # Python files that another tool finds and imports
    roots: list[Path] = field(default_factory=list)  # where those may import the user's packages from
    may_fork: bool = True
    preload: list[str] = field(default_factory=list)  # slow imports that its trial makes off the clock
    inputs: list[str] = field(default_factory=list)  # files that its settings name
    command: list[str] = field(default_factory=list)  # its words, with those of a shell's script
    prepare: list[str] = field(default_factory=list)  # likewise, of the program that runs before it
    cwd: str = ""  # where both run, from the trial's folder
    watched: dict[str, bool] = field(default_factory=dict)
    format: str | None = None
    format_options: Settings = field(default_factory=dict)
    variables: dict[str, str] = field(default_factory=dict)
    # The extra that brings the library under test. `benchlib install` gives it an environment of its own.
    extra: str | None = None
    unsupported: str | None = None
    # See Task.
    why_whole: str | None = Task.why_whole
    asks_for_turns: bool = False
    own_threads: dict[str, str] | None = None
    private_writes: bool = False


class Component:
    summary: str
    options: ClassVar[Mapping[str, Option]] = {}
    libraries: Sequence[str] = ()
    # Modules to import before any clock starts.
    imports: ClassVar[Sequence[str]] = ()
    # See Task.variables.
    variables: ClassVar[Mapping[str, str]] = {}
    # Debian's names for what it needs besides Python packages.
    system_packages: ClassVar[Sequence[str]] = ()
    # The one kind that can use it, if there is only one.
    only_for: str | None = None
    # The most that a smoke run allows of these options.
    smoke_limits: ClassVar[Mapping[str, int]] = {}

    def shrunk(self, options: Settings) -> Settings:
        return options | {name: min(options[name], most) for name, most in self.smoke_limits.items()}

    def review(self, options: Settings, folder: Path, /) -> Iterator[tuple[str, str]]:
        """Problems that a schema cannot see, as (option, message)."""
        return iter(())


class Kind(Component, ABC):
    headline: ClassVar[Metric]
    # The extra that brings its `libraries`.
    extra: ClassVar[str | None] = None
    # It takes the headline's place where valid trials lack that.
    spare_headline: ClassVar[Metric | None] = None
    # Whether a spec may invent settings, and name its own headline metric.
    runs_program: ClassVar[bool] = False
    # Whether it finds benchmarks in the user's code, each of which is a value of the setting `benchmark`.
    is_suite: ClassVar[bool] = False
    # What a spec's `metric` may say besides its name and direction.
    metric_keys: ClassVar[Mapping[str, Schema]] = {}
    # Whether its trials get `Task.kept`.
    keeps_files: ClassVar[bool] = False
    # Other places where a setting may be written.
    aliases: ClassVar[Mapping[str, str]] = {}
    # What to suggest for a name that people try, and that is no near spelling.
    hints: ClassVar[Mapping[str, str]] = {}
    # For a kind with a price: its cost metric, and the metric in seconds that is paid for.
    billed: ClassVar[tuple[str, str] | None] = None
    # The metrics that a run has only if it reaches its target.
    until_target: ClassVar[Sequence[str]] = ()
    # Its metrics of energy, each with the metric that times its unit of work: a rate, seconds, or None for the trial.
    energy: ClassVar[Mapping[str, str | None]] = {"joules_per_sample": "samples_per_s"}

    @property
    def trial(self) -> str | None:
        """The module whose `measure` is one trial, unless that is another program."""
        return None

    def headline_of(self, configurations: Sequence[Settings]) -> Metric:
        return self.headline

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        """With the defaults that follow from other settings, before any is reviewed."""
        return settings

    def review_metric(self, keys: Mapping[str, Any]) -> Iterator[str]:
        """Problems with the `metric_keys` that a spec gives, which a schema cannot see."""
        return iter(())

    def review_headline(self, settings: Settings, folder: Path) -> Iterator[str]:
        """Why its own headline would mislead, in a spec that names no `metric`."""
        return iter(())

    def likely_mistakes(self, settings: Settings, folder: Path) -> Iterator[str]:
        """Likely mistakes that need not be: what is missing here may be there when the trial runs."""
        return iter(())

    def why_fresh(self, settings: Settings) -> str | None:
        """Why no stored trial of this configuration can be trusted, if none can."""
        return None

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


class WorkerKind(Kind):
    """A kind whose trial is `measure` in its own trial.py, which runs in a worker process."""

    @property
    def trial(self) -> str:
        return f"{type(self).__module__}.trial"

    def run(self, task: Task, launch: Launcher) -> Outcome:
        return launch.function(f"{self.trial}:measure", task.settings["timeout"])
