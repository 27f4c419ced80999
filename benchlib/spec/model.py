"""A validated spec."""

import os
from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path
from typing import Any

from benchlib.components.packages import name_of, requirements
from benchlib.core.comparisons import Comparison, Stopping
from benchlib.core.contracts import Metric
from benchlib.core.settings import Settings, without
from benchlib.store.git import Revision

# The axis that stands for the tuned ones in a spec's results, and its values.
TUNING, DEFAULT, TUNED, CARRIED = "tuning", "default", "tuned", "carried"
# In a spec's `carry_on`, it stands for the time.
SECONDS = "{seconds}"
# Only a wide gap between rivals is settled by rounds of `min_seconds`. The others are so much longer.
_LONG_FACTOR, _LONG_SECONDS = 5, 1
# Later ones grow, so that a long comparison spends its time on timed work.
_STEADY_ROUNDS, _GROWTH, _LONGEST_SECONDS = 8, 1.15, 2

DEFAULT_TOLERANCE = 0.02

RELATIVE_TO = "relative_to"
# The first line of a spec that is a file only while it runs.
UNSAVED = "# This spec was not saved as a file.\n"


@dataclass
class Configuration:
    settings: Settings
    # Its value on each axis, as shown to people.
    labels: dict[str, str]
    # The labels that it shares with its rivals. With no comparison, it has none and these are all its labels.
    group: dict[str, str]
    # After a search: its values on the tuned axes, which `labels` then lacks.
    choice: dict[str, str] = field(default_factory=dict)
    # The revision that it runs in a checkout of, and the words of its build.
    revision: Revision | None = None
    build: list[str] = field(default_factory=list)
    # Why its `packages` could not be installed.
    fault: str | None = None


@dataclass
class Tuning:
    # The axes to search, each with its default value.
    default: dict[str, str]
    # The most trials in one group's search.
    searched: int
    # What is best at this axis's first value is also measured at its others.
    carry: str | None

    def group_of(self, configuration: Configuration) -> dict[str, str]:
        return without(configuration.labels, *self.default)

    def choice_of(self, configuration: Configuration) -> dict[str, str]:
        return {axis: configuration.labels[axis] for axis in self.default}

    def is_default(self, configuration: Configuration) -> bool:
        return self.choice_of(configuration) == self.default

    def finalists(self, grid: list[Configuration]) -> int:
        """How many configurations the fresh rounds hold at most."""
        groups, home = [cell.labels for cell in grid if self.is_default(cell)], grid[0].labels
        return sum(3 if self.carry and labels[self.carry] != home[self.carry] else 2 for labels in groups)


@dataclass
class CommitRange:
    """The commits that `benchlib history` or `benchlib bisect` may measure."""

    command: str
    # What follows the spec on the command line.
    words: list[str]
    # By their places in the range.
    revisions: dict[int, Revision]
    tolerance: float = DEFAULT_TOLERANCE
    # Whether the first lies on a branch that was merged, and so is not the parent of the second.
    starts_aside: bool = False


@dataclass
class Spec:
    path: Path
    kind: str
    configurations: list[Configuration]
    repeats: int
    headline: Metric
    declares_metric: bool
    # What its `metric` says besides the name and the direction.
    metric_keys: dict[str, Any] = field(default_factory=dict, kw_only=True)
    comparison: Comparison | None
    smoke: bool
    tuning: Tuning | None
    # As written, and the changes that `--set` made to it. Secrets in both are masked.
    text: str
    assignments: list[str]
    # What its paths are relative to, and where its trials run.
    folder: Path
    commit_range: CommitRange | None = None
    # The values that its settings hold and that must never be stored.
    secrets: list[str] = field(default_factory=list, repr=False)
    # Whether it is measured afresh, whatever is stored.
    is_fresh: bool = False
    # Without it there are `repeats` rounds.
    stopping: Stopping | None = None
    # The further time that `--more` gives to open verdicts.
    more_seconds: float = 0
    # Whether its trials last for `min_seconds`, which then differs between rounds.
    has_short_rounds: bool = False
    # The command that measures it for longer.
    carry_on: str = ""

    def __post_init__(self) -> None:
        # Its path from its folder. It is worked out now, since a job has another working folder.
        located = self.path.absolute().parent.resolve() / self.path.name
        self.file = self.path.name if self.text.startswith(UNSAVED) else os.path.relpath(located, self.folder)

    @property
    def first_rounds(self) -> int:
        return self.stopping.first_rounds if self.stopping else self.repeats

    @cached_property
    def varied(self) -> set[str]:
        """The settings whose values differ between configurations."""
        first, *others = (configuration.settings for configuration in self.configurations)
        return {key for other in others for key in {*first, *other} if first.get(key) != other.get(key)}

    @cached_property
    def packages(self) -> list[str]:
        """The libraries that any configuration's `packages` name."""
        return sorted({name_of(one) for cell in self.configurations for one in requirements(cell.settings)})

    @property
    def name(self) -> str:
        return f"{self.path.stem}-{self.commit_range.command}" if self.commit_range else self.path.stem


def long_round_seconds(min_seconds: float, repeat: int) -> float:
    growth = _GROWTH ** min(max(repeat - _STEADY_ROUNDS, 0), 100)
    return max(min_seconds, round(min(min(_LONG_FACTOR * min_seconds, _LONG_SECONDS) * growth, _LONGEST_SECONDS), 3))
