"""Which configurations need more rounds. It asks the tables' own statistics, so a run stops on its own answer."""

import math
from collections.abc import Iterator
from itertools import pairwise, starmap
from typing import NamedTuple

from benchlib.core import stats
from benchlib.core.comparisons import Comparison
from benchlib.core.contracts import Metric
from benchlib.core.settings import digest
from benchlib.results import tuning
from benchlib.results.measured import Measured
from benchlib.results.summary import Summary, summarise
from benchlib.results.verdicts import ratio_between
from benchlib.spec.model import TUNING
from benchlib.store.manifests import Choice, TableOrder

# Rare stalls that only one side has can be absent from the first rounds, so a draw needs more of them than a winner.
FEWEST_FOR_A_DRAW = 10


class Question(NamedTuple):
    """Two configurations that share their rounds, and whose ratio is not known well enough yet."""

    rival: Measured
    other: Measured
    metric: str
    ratio: stats.Estimate | None


def open_questions(order: TableOrder, measured: list[Measured]) -> list[Question]:
    comparison = order.comparison
    assert comparison
    summary = summarise(measured, order.headline, comparison, names_outliers=False, only_judged=True)
    by_key = {configuration.key: configuration for configuration in measured}
    baselines = {digest(base.group): base for base in measured if base.labels[comparison.axis] == comparison.baseline}
    questions = []
    for row in (row for row in summary.rows if row.judged):
        rival = by_key[row.configuration]
        if not _is_known(comparison, row.metric == order.headline.name, row.ratio, row.verdict, row.n):
            questions.append(Question(rival, baselines[digest(rival.group)], row.metric, row.ratio))
    if not (comparison.fail_if or comparison.precision):
        for contest in tuning.choices(order, measured, summary):
            for other in (other for other in contest.others if other.standing == "inconclusive"):
                lead = stats.Estimate(*other.lead) if other.lead else None
                questions.append(Question(by_key[contest.best or ""], by_key[other.key], order.headline.name, lead))
    return list(
        {frozenset([q.rival.key, q.other.key]): q for q in reversed(questions) if _gains_from_rounds(q)}.values()
    )


def open_steps(
    lines: list[list[Measured]], headline: Metric, tolerance: float, joins_ends: bool = False
) -> Iterator[Question]:
    """For a history or a bisection, where each commit of a line is set against the one before it."""
    neighbours = [pair for line in lines for pair in [*pairwise(line), *[(line[0], line[-1])] * joins_ends]]
    pairs = {(old.key, new.key): (old, new) for old, new in neighbours if old is not new}
    for old, new in pairs.values():
        values = [value for side in (old, new) for value in side.values(headline.name).values()]
        if _gains_from_rounds(question := Question(new, old, headline.name, None)) and min(values, default=0) > 0:
            ratio, _ = ratio_between(new, old, headline.name, stats.ALPHA / len(pairs))
            if not _is_settled(stats.verdict(ratio, headline.better, tolerance), len(new.records)):
                yield question._replace(ratio=ratio)


def is_undecided(measured: list[Measured], summary: Summary, contests: list[Choice]) -> bool:
    """Whether more rounds could settle a verdict, or tell the leader from a rival."""
    by_key = {configuration.key: configuration for configuration in measured}
    rows = (row for row in summary.rows if row.verdict == "inconclusive")
    leads = (
        (by_key[contest.best or ""], by_key[other.key])
        for contest in contests
        for other in contest.others
        if other.standing == "inconclusive"
    )
    return any(_is_sound(by_key[row.configuration], row.metric) for row in rows) or any(starmap(_are_rivals, leads))


def _is_known(
    comparison: Comparison, is_headline: bool, ratio: stats.Estimate | None, verdict: str | None, rounds: int
) -> bool:
    if not comparison.precision:
        return _is_settled(verdict, rounds)
    return not (is_headline and ratio) or (ratio.high or math.inf) <= ratio.value * (1 + comparison.precision)


def _is_settled(verdict: str | None, rounds: int) -> bool:
    return verdict in ("faster", "slower") or (verdict == "equivalent" and rounds >= FEWEST_FOR_A_DRAW)


def _gains_from_rounds(question: Question) -> bool:
    sides = question.rival, question.other
    return _are_rivals(*sides) and all(_is_sound(side, question.metric) for side in sides)


def _are_rivals(first: Measured, second: Measured) -> bool:
    """Where the default won a search, it would be its own."""
    is_same_cell = first.choice and first.choice == second.choice and first.labels[TUNING] != second.labels[TUNING]
    return first.records[0].round == second.records[0].round and not is_same_cell


def _is_sound(measured: Measured, metric: str) -> bool:
    """No number of rounds makes up for a failed trial, a missed target, or a time that never settles."""
    is_whole = len(measured.values(metric)) + len(measured.left_out) == len(measured.records)
    return is_whole and not (measured.misses or measured.never_settles)
