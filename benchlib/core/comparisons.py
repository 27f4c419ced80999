"""What a spec's `compare` asks for."""

from dataclasses import dataclass, field
from typing import NamedTuple

_USUAL_BOUND, MOST_RULED_OUT = 0.1, 2


class Watch(NamedTuple):
    """A further metric that gets a verdict."""

    metric: str
    better: str
    tolerance: float
    rule_out: float | None = None

    @property
    def bound(self) -> float:
        """The regression that its interval must rule out for a gate to pass."""
        return max(_USUAL_BOUND, 2 * self.tolerance) if self.rule_out is None else max(self.rule_out, self.tolerance)


@dataclass
class Comparison:
    axis: str
    baseline: str
    tolerance: float
    fail_if: list[str] = field(default_factory=list)
    watch: list[Watch] = field(default_factory=list)
    # The wanted half-width of a ratio's interval, and the most rounds to spend on it.
    precision: float | None = None
    most_rounds: int = 0
    rule_out: float | None = None
    max_seconds: float | None = None

    def judged(self, headline: str, better: str) -> list[Watch]:
        """The metrics that get a verdict, the headline first."""
        return [Watch(headline, better, self.tolerance, self.rule_out), *self.watch]


@dataclass(frozen=True)
class Stopping:
    """For how long rounds go on while a verdict is open."""

    first_rounds: int
    # Of the rounds after those.
    seconds: float
    most_rounds: int
    # So many run whatever their time.
    least_rounds: int = 0
    # What it has instead where rounds prove too costly to stop by their results; 0 if it never gives that up.
    fixed_rounds: int = 0
    # Whether the time counts from the start of the current run, which keeps whatever is stored.
    is_extension: bool = False
    # Rounds are planned some at a time: this share of those so far.
    batch_share: float = 1 / 8
