"""What a kind tells the stages about itself. None of it changes a measurement, so it is no part of a trial's key."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from enum import StrEnum
from typing import Any, NamedTuple

from benchlib.core.profiles import Profiler

# These settings decide how much work a dataset makes.
DATA = ("dataset", "image_size", "transform", "cache", "filter", "shuffle", "epochs", "batches", "seed", "quality")

CALL_SCALES = (("ns a call", 1e-9), ("µs a call", 1e-6), ("ms a call", 1e-3), ("s a call", 1))


class Column(NamedTuple):
    metric: str
    heading: str
    unit: float = 1


class Race(StrEnum):
    """What a leaderboard ranks. The values are DAWNBench's names for its folders."""

    TO_QUALITY = "train"
    PER_ITEM = "inference"


@dataclass(frozen=True)
class Traits:
    # The headline metric's unit and what it is an amount of, in words. Both default to its name.
    unit: str = ""
    quantity: str = ""
    # In place of one unit, several with their sizes, the smallest first. The report takes the one that reads best.
    scales: Sequence[tuple[str, float]] = ()
    # The traits that differ where another metric is the headline.
    with_headline: Mapping[str, Mapping[str, Any]] = field(default_factory=dict)
    # Settings that change the work can be neither tuned nor recommended, since the least work would win.
    work: Sequence[str] = ()
    # Where one of these varies, no configuration is called the best, since it would merely be the smallest.
    sizes: Sequence[str] = ()
    # Settings that change only how the work is done get a recommendation. None stands for all that a spec invents.
    methods: Sequence[str] | None = ()
    # The setting that names the user's function which receives the settings that a spec invents. They count as it does.
    invented_for: str | None = None
    # Whether its trials keep fingerprints of their results, in which rivals that do the same work must agree.
    returns_results: bool = False
    # Its default for `min_seconds` where rounds stop by their results. Without one, all rounds are alike.
    short_round_seconds: float = 0
    # These figures stand beside the headline, in the terminal and in the report.
    terminal_columns: Sequence[Column] = ()
    columns: Sequence[Column] = ()
    columns_title: str = "Beside the headline"
    columns_note: str = ""
    # Each of the swept metrics is drawn along each of the axes.
    sweep_axes: Sequence[str] = ()
    swept: Sequence[Column] = ()
    # Against each of these the first swept metric is drawn, with a line through the values of the sweep's axes.
    latencies: Sequence[Column] = ()
    # Metrics with `{}` for the number of a conversation's turn. All are drawn, and the answer gives the first.
    by_turn: Sequence[Column] = ()
    # These name optional charts in report/charts/catalog.py and optional tables in results/figures.py.
    charts: Sequence[str] = ()
    tables: Sequence[str] = ()
    # The part of the work that is timed for each rank alone, by which the slowest rank is found.
    rank_work: str = "wait for batches"
    # How `benchlib explain` looks into it, and the headlines that are the time of what it sees, or the inverse.
    profiler: Profiler | None = None
    timed: Sequence[str] = ()
    # A kind with a race gets leaderboards, and can be exported for DAWNBench and MLPerf.
    race: Race | None = None
