"""Which configuration to use, among those that do the same work."""

from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchlib.core import stats
from benchlib.core.contracts import Metric
from benchlib.core.settings import digest
from benchlib.results.measured import Measured
from benchlib.results.summary import Summary
from benchlib.results.verdicts import ratio_between
from benchlib.spec.goals import WORK
from benchlib.spec.model import CARRIED, DEFAULT, DEFAULT_TOLERANCE, TUNING, Comparison

# Settings that change how the work is done. The rest are circumstances, each with a choice of its own.
_LOADING = ("loader", "workers", "threads")
_MEANS = {
    "loader": (*_LOADING, "batch_size"),
    "train": (*_LOADING, "batch_size", "optimizer", "learning_rate", "schedule", "precision", "compile", "ranks"),
    "inference": ("runtime", "threads"),
    "step": ("framework", "threads"),
    "kernel": ("operator", "threads"),
}


@dataclass
class Contest:
    """Configurations in the same circumstances."""

    circumstances: dict[str, str]
    entrants: list[Measured]


def choices(order: dict[str, Any], measured: list[Measured], summary: Summary) -> list[dict[str, Any]]:
    """For each contest, the best typical value and how each other entrant stands to it.

    Those that are not `slower` include the truly best with 95% confidence, although the leader was picked afterwards.
    """
    headline, comparison = Metric(*order["headline"]), order["comparison"] and Comparison.from_json(order["comparison"])
    contests = list(_contests(order, measured, comparison))
    alpha = stats.ALPHA / max(sum(len(each.entrants) - 1 for each in contests), summary.comparisons, 1)
    values = {row.configuration: row.value.value for row in summary.rows if row.metric == headline.name and row.value}
    tolerance, found = comparison.tolerance if comparison else DEFAULT_TOLERANCE, []
    for contest in contests:
        sound = [each for each in contest.entrants if each.key in values and _is_sound(each, headline.name)]
        sound.sort(key=lambda each: values[each.key], reverse=headline.better == "higher")
        others = []
        for each in sound[1:]:
            ratio, notes = ratio_between(sound[0], each, headline.name, alpha)
            is_finite = stats.has_ratio(*(list(one.values(headline.name).values()) for one in (sound[0], each)))
            verdict = stats.verdict(ratio, headline.better, tolerance)
            standing = "slower" if verdict == "faster" else "equivalent" if verdict == "equivalent" else "inconclusive"
            others.append({"key": each.key, "standing": standing, "lead": ratio if is_finite else None, "notes": notes})
        unfit = len(contest.entrants) - len(sound)
        best = sound[0].key if sound else None
        found.append({"circumstances": contest.circumstances, "best": best, "others": others, "unfit": unfit})
    return found


def _is_sound(each: Measured, metric: str) -> bool:
    values = each.values(metric).values()
    is_whole = len(values) + len(each.left_out) == len(each.records) and not each.misses
    return is_whole and len(values) >= stats.FEWEST_FOR_VERDICT and min(values) > 0


def _contests(order: dict[str, Any], measured: list[Measured], comparison: Comparison | None) -> Iterator[Contest]:
    kind, compared = order["kind"], comparison and comparison.axis

    def is_chosen(axis: str) -> bool:
        setting = axis.partition(".")[0]
        if axis == compared:
            return setting not in WORK.get(kind, ())
        if order["tuning"] and axis == TUNING:
            return True
        return setting in _MEANS[kind] if kind in _MEANS else not compared

    settings = {each["key"]: each["choice"] for each in order["configurations"]}
    grouped: dict[str, dict[str, Measured]] = defaultdict(dict)
    for each in measured:
        part = order["tuning"] and each.labels[TUNING]
        # Where the default won the search, it stands once.
        labels = each.labels | {TUNING: DEFAULT} if part else each.labels
        if part != CARRIED:
            circumstances = digest({axis: text for axis, text in labels.items() if not is_chosen(axis)})
            grouped[circumstances].setdefault(digest([labels, settings[each.key]]), each)
    for first, *others in (list(entrants.values()) for entrants in grouped.values()):
        if others or order["tuning"]:
            yield Contest({axis: text for axis, text in first.labels.items() if not is_chosen(axis)}, [first, *others])
