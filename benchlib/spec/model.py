"""A validated spec."""

from dataclasses import dataclass, field
from functools import cached_property
from pathlib import Path

from benchlib.core.contracts import Metric
from benchlib.core.settings import Settings


@dataclass
class Configuration:
    settings: Settings
    # Its value on each axis, as shown to people.
    labels: dict[str, str]
    # The labels that it shares with its rivals. With no comparison, it has none and these are all its labels.
    group: dict[str, str]


@dataclass
class Comparison:
    axis: str
    baseline: str
    tolerance: float
    fail_if: list[str] = field(default_factory=list)


@dataclass
class Spec:
    path: Path
    kind: str
    configurations: list[Configuration]
    repeats: int
    headline: Metric
    declares_metric: bool
    comparison: Comparison | None
    smoke: bool

    @cached_property
    def varied(self) -> set[str]:
        """The settings whose values differ between configurations."""
        first, *others = (each.settings for each in self.configurations)
        return {key for other in others for key in {*first, *other} if first.get(key) != other.get(key)}

    @property
    def name(self) -> str:
        return self.path.stem

    @cached_property
    def folder(self) -> Path:
        return self.path.absolute().parent.resolve()
