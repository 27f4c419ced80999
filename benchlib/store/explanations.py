"""What profiled rounds have shown of a spec. It is stored beside the spec's tables, and goes when they change."""

from dataclasses import dataclass, field
from typing import NamedTuple

from benchlib.core.stats import Estimate
from benchlib.store.paths import Store
from benchlib.store.typed import read_if_whole


@dataclass
class Cause:
    """A part of the time. Its share is of the baseline's time, or with one configuration of that one's."""

    function: str
    share: Estimate
    # Where it is defined. For a call by a function that has changed, or into a library, where that call is made.
    file: str = ""
    line: int = 0
    # `changed`, `new` or `removed`, if the source of the function at that place differs between the two.
    change: str = ""
    # The function that makes the call, if `function` is not the one at that place.
    caller: str = ""
    note: str = ""


class Box(NamedTuple):
    """A frame of the flame graph. All its figures are shares of the baseline's time."""

    name: str
    place: str
    depth: int
    start: float
    before: float
    after: float
    # The part of its difference that belongs to named causes.
    clear: float


@dataclass
class Explanation:
    # The keys of the configurations. One that is profiled alone has no baseline.
    configuration: str
    baseline: str | None
    rounds: int = 0
    # Why it could not be profiled, or only in part.
    obstacle: str = ""
    # The ratio of the two times without the profiler, if the headline is such a time, and with it.
    ratio: Estimate | None = None
    profiled_ratio: Estimate | None = None
    causes: list[Cause] = field(default_factory=list)
    # Counts that differ, graph breaks and recompilations, in words.
    facts: list[str] = field(default_factory=list)
    boxes: list[Box] = field(default_factory=list)

    @property
    def unexplained(self) -> float | None:
        """With the causes, it adds up to the difference, or with one configuration to the whole time."""
        named = sum(cause.share.value for cause in self.causes)
        if not self.baseline:
            return 1 - named if self.causes else None
        return ratio.value - 1 - named if (ratio := self.ratio or self.profiled_ratio) else None

    @property
    def is_distorted(self) -> bool:
        """Whether the profiler has changed the ratio."""
        if not (self.ratio and self.profiled_ratio and self.ratio.low and self.profiled_ratio.low):
            return False
        lows, highs = zip(self.ratio[1:], self.profiled_ratio[1:], strict=True)
        return bool(max(filter(None, lows)) > min(filter(None, highs)))


@dataclass
class Explanations:
    found: list[Explanation] = field(default_factory=list)
    # How many more configurations could have been profiled.
    left_out: int = 0
    # That of the tables which they explain.
    stamp: str = ""


def read_explanations(store: Store, spec: str) -> Explanations:
    return read_if_whole(store.explanations(spec), Explanations) or Explanations()
