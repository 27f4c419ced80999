"""Which configurations need more rounds. It asks the tables' own statistics, so a run stops on its own answer."""

from collections.abc import Iterator
from itertools import pairwise
from typing import NamedTuple

from benchlib.components import registry
from benchlib.core import stats
from benchlib.core.comparisons import Comparison
from benchlib.core.contracts import Metric
from benchlib.core.settings import digest
from benchlib.results import tuning
from benchlib.results.gates import PLAIN_VERDICTS
from benchlib.results.measured import Measured
from benchlib.results.suites import why_unlike
from benchlib.results.summary import Summary, summarise
from benchlib.results.verdicts import Row, ratio_between
from benchlib.spec.model import TUNING
from benchlib.store.manifests import TableOrder

# Rare stalls that only one side has can be absent from the first rounds, so a draw needs more of them than a winner.
FEWEST_FOR_A_DRAW = 10
# Once a suite's gate has tripped, its other benchmarks get this many rounds to be named too.
_MOST_AFTER_A_TRIP = 15


class Question(NamedTuple):
    """Two configurations that share their rounds, and whose ratio is not known well enough yet."""

    rival: Measured
    other: Measured
    metric: str
    ratio: stats.Estimate | None


def open_questions(order: TableOrder, measured: list[Measured]) -> list[Question]:
    summary = _verdicts(order, measured)
    questions = _questions(order, measured, summary, FEWEST_FOR_A_DRAW)
    if registry.kind(order.kind).is_suite and _has_tripped(order, summary):
        return [question for question in questions if len(question.rival.records) < _MOST_AFTER_A_TRIP]
    return questions


def _has_tripped(order: TableOrder, summary: Summary) -> bool:
    fail_if = order.comparison.fail_if if order.comparison else ()
    return any(row.judged and row.verdict in fail_if for row in summary.rows if row.verdict != "inconclusive")


def _verdicts(order: TableOrder, measured: list[Measured]) -> Summary:
    return summarise(measured, order.headline, order.comparison, names_outliers=False, only_judged=True)


def _questions(order: TableOrder, measured: list[Measured], summary: Summary, fewest_for_a_draw: int) -> list[Question]:
    comparison = order.comparison
    assert comparison
    by_key = {configuration.key: configuration for configuration in measured}
    baselines = {digest(base.group): base for base in measured if base.labels[comparison.axis] == comparison.baseline}
    questions, is_suite = [], registry.kind(order.kind).is_suite
    for row in (row for row in summary.rows if row.verdict not in (None, "baseline")):
        rival = by_key[row.configuration]
        if comparison.precision:
            is_open = (
                row.metric == order.headline.name and row.ratio and not _is_within(row.ratio, comparison.precision)
            )
        else:
            is_open = not _is_settled(row.verdict, row.n >= fewest_for_a_draw)
        if is_open and not (is_suite and row.n >= fewest_for_a_draw and _is_cleared(row, comparison, order.headline)):
            questions.append(Question(rival, baselines[digest(rival.group)], row.metric, row.ratio))
    if not (comparison.fail_if or comparison.precision or is_suite):
        for contest in tuning.choices(order, measured, summary):
            for other in (other for other in contest.others if other.standing == "inconclusive"):
                lead = stats.Estimate(*other.lead) if other.lead else None
                questions.append(Question(by_key[contest.best or ""], by_key[other.key], order.headline.name, lead))
    by_pair: dict[frozenset[str], Question] = {}
    for question in filter(_gains_from_rounds, questions):
        by_pair.setdefault(frozenset([question.rival.key, question.other.key]), question)
    return list(by_pair.values())


def can_go_on(order: TableOrder, measured: list[Measured]) -> bool:
    """Whether an answer is undecided in a way that more rounds could settle. A gate that has tripped is decided."""
    if not order.comparison or order.smoke:
        return False
    summary = _verdicts(order, measured)
    return not _has_tripped(order, summary) and bool(_questions(order, measured, summary, fewest_for_a_draw=0))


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
            if not _is_settled(stats.verdict(ratio, headline.better, tolerance), len(new.records) >= FEWEST_FOR_A_DRAW):
                yield question._replace(ratio=ratio)


def _is_within(ratio: stats.Estimate, precision: float) -> bool:
    return ratio.high is not None and ratio.high <= ratio.value * (1 + precision)


def _is_settled(verdict: str | None, may_draw: bool) -> bool:
    return verdict in ("faster", "slower") or (verdict == "equivalent" and may_draw)


def _is_cleared(row: Row, comparison: Comparison, headline: Metric) -> bool:
    """Among many benchmarks some are always too noisy to prove `equivalent`, and would use up all the time.

    So one also leaves once it rules out a gate's bound and shows no sign of a change, or rules out half the bound.
    """
    sides = {"slower", "faster"} & set(comparison.fail_if or PLAIN_VERDICTS)
    if comparison.precision or not (row.ratio and row.ratio.low and row.ratio.high) or sides & {*row.not_ruled_out}:
        return False
    if "inconclusive" in comparison.fail_if or row.verdict_without_outliers:
        return False
    bound = next(watch.bound for watch in comparison.judged(*headline) if watch.metric == row.metric)
    return row.ratio.low <= 1 <= row.ratio.high or max(row.ratio.high, 1 / row.ratio.low) <= 1 + bound / 2


def _gains_from_rounds(question: Question) -> bool:
    """No number of them makes up for a failed trial, a missed target, or a time that never settles."""
    sides = question.rival, question.other
    are_sound = all(side.may_become_whole(question.metric) for side in sides)
    return _are_rivals(*sides) and not why_unlike(*sides) and are_sound


def _are_rivals(first: Measured, second: Measured) -> bool:
    """Where the default won a search, it would be its own."""
    is_same_cell = first.choice and first.choice == second.choice and first.labels[TUNING] != second.labels[TUNING]
    return first.records[0].round == second.records[0].round and not is_same_cell
