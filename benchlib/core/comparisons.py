"""What a spec's `compare` asks for."""

from dataclasses import dataclass, field
from typing import NamedTuple


class Watch(NamedTuple):
    """A further metric that gets a verdict."""

    metric: str
    better: str
    tolerance: float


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
