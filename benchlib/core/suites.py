"""What the stages say to each other about a suite, whose benchmarks share their processes."""

from dataclasses import dataclass, field
from typing import Any

# The setting and axis that names one, and the series in which a process gives its list of them, or their outcomes.
BENCHMARK, BENCHMARKS = "benchmark", "benchmarks"
# The stage whose trials only find the benchmarks.
LISTING = "listing"
# The name in a record's `observed` of a hash of the benchmark's own code.
VERSION = "the benchmark's version"
# The reason of a trial whose benchmark only its rivals have.
ABSENT = "its suite has no such benchmark"
# Why two sides of a benchmark get no verdict.
NEW, GONE, EDITED = "new", "gone", "edited"
UNLIKE = {
    NEW: "the benchmark is new",
    GONE: "the benchmark is gone",
    EDITED: "the benchmark itself was edited, so its two sides may do different work",
}


@dataclass
class Part:
    """One of the benchmarks that a process measures. Those of rivals take turns if they have the same number."""

    name: str
    number: int
    # From its last valid trial.
    earlier_metrics: dict[str, Any] = field(default_factory=dict)
    earlier_observed: dict[str, Any] = field(default_factory=dict)
