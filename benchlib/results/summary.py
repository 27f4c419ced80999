"""Each configuration's typical values, and its ratios to the baseline."""

import math
from dataclasses import dataclass
from statistics import geometric_mean

from benchlib.core import stats
from benchlib.core.comparisons import Comparison, Watch
from benchlib.core.contracts import Metric
from benchlib.core.settings import REVISION, digest
from benchlib.core.suites import UNLIKE
from benchlib.core.tasks import PUBLISHED, REACHED
from benchlib.core.traits import Race
from benchlib.kinds import traits_of
from benchlib.results.changed_files import read_other_files, revision_notes, why_dropped, why_unseen
from benchlib.results.measured import Measured
from benchlib.results.suites import why_unlike
from benchlib.results.verdicts import Row, compare, compare_watched
from benchlib.results.warnings import earlier_failures, outlier_warnings

_SAME_CODE = "both sides imported the same code, as far as import statements show; check `source` and `python`"
_INTERRUPTED = "a round was interrupted, and finished in a later run"
MLPERF_SCORE = "mlperf_score_seconds"
_MLPERF_RUNS = 5


@dataclass
class Summary:
    rows: list[Row]
    comparisons: int
    # Rivals of a baseline that fell short of the spec's `quality`.
    misses: int
    # Watched metrics that a pair of rivals measured in part, which is too little for a verdict.
    half_seen: set[str]
    # For each pair of rivals that did not meet the difference between their checkouts: why.
    unseen_changes: list[str]


def summarise(
    configurations: list[Measured],
    headline: Metric,
    comparison: Comparison | None,
    names_outliers: bool = True,
    only_judged: bool = False,
) -> Summary:
    baselines = {
        digest(measured.group): measured
        for measured in configurations
        if comparison and measured.labels[comparison.axis] == comparison.baseline
    }
    rivals = [rival for rival in configurations if baselines.get(digest(rival.group), rival) is not rival]
    judged = comparison.judged(*headline) if comparison else []
    watched = {watch.metric: watch for watch in judged}
    alpha = stats.ALPHA / max(len(rivals) * len(watched), 1)  # Bonferroni: 5% for the whole spec
    rows, stayers = [], {digest(measured.group): measured for measured in sorted(configurations, key=_rounds)}
    for measured in configurations:
        baseline = baselines.get(digest(measured.group))
        unlike = baseline and baseline is not measured and why_unlike(measured, baseline)
        metrics = (name for trial in measured.valid for name in (*trial.metrics, *trial.at_least, *trial.unmeasured))
        stayer = stayers[digest(measured.group)] if measured.is_sequential else measured
        has_drifted = comparison and abs(math.log(_drift(measured, stayer, headline.name))) > math.log1p(
            comparison.tolerance
        )
        for metric in dict.fromkeys([headline.name, *metrics, *([REACHED] if measured.misses else [])]):
            if only_judged and metric not in watched:
                continue
            is_share = metric == REACHED and measured.has_target
            row = _share_reached(measured) if is_share else _typical(measured, metric)
            if has_drifted and row.value and not is_share:
                _scale(row, _drift(measured, stayer, metric), is_headline=metric == headline.name)
            if metric == headline.name:
                row.notes += _weaknesses(measured, is_measured=bool(row.value))
                row.notes += _sameness(measured, baseline, comparison.axis) if comparison and baseline else []
            if names_outliers and (metric == headline.name or metric in watched):
                row.notes += outlier_warnings(measured, metric)
            if unlike:
                row.notes += [UNLIKE[unlike]] * (metric == headline.name)
            elif metric in watched and not is_share:
                compare_watched(row, measured, baseline, alpha, watched[metric])
            elif comparison and row.value and not is_share:
                compare(row, measured, baseline, alpha)
            rows.append(row)
        if traits_of(measured.records[0].kind).race == Race.TO_QUALITY:
            rows.append(_mlperf_score(measured, headline.name))
    pairs = [(rival, baselines[digest(rival.group)]) for rival in rivals]
    pairs = [pair for pair in pairs if not why_unlike(*pair)]
    misses = sum(bool(rival.misses) for rival in rivals)
    unseen = list(filter(None, (why_unseen(*pair) or why_dropped(*pair) for pair in pairs)))
    return Summary(rows, len(rivals) * len(watched), misses, _half_seen(pairs, rows, judged[1:]), unseen)


def _rounds(measured: Measured) -> int:
    return len(measured.records)


def _drift(measured: Measured, stayer: Measured, metric: str) -> float:
    """The rival that stayed longest, in all its rounds, against itself in those of one that left."""
    own, longest = measured.values(metric), stayer.values(metric)
    shared = [longest[turn] for turn in own if turn in longest]
    if _rounds(measured) >= _rounds(stayer) or len(shared) < stats.FEWEST_FOR_VERDICT or min(longest.values()) <= 0:
        return 1
    return geometric_mean(longest.values()) / geometric_mean(shared)


def _scale(row: Row, drift: float, is_headline: bool) -> None:
    """A rival that left before the machine slowed down would otherwise look the best, whatever its verdict."""
    assert row.value
    row.value = stats.Estimate(drift * row.value.value, *(end and drift * end for end in row.value[1:]))
    if is_headline:
        row.notes.append(f"left the rounds early, so its values are scaled by the later drift of {drift - 1:+.0%}")


def _weaknesses(measured: Measured, is_measured: bool) -> list[str]:
    notes = measured.caveats
    notes += [_INTERRUPTED] if any(record.interrupted for record in measured.records) else []
    notes += [f"not ranked: {measured.first_miss}"] if is_measured and measured.misses else []
    return [*notes, *earlier_failures(measured)]


def _half_seen(pairs: list[tuple[Measured, Measured]], rows: list[Row], watched: list[Watch]) -> set[str]:
    judged = {(row.configuration, row.metric) for row in rows if row.judged}
    return {
        metric
        for metric in (watch.metric for watch in watched)
        for pair in pairs
        if (pair[0].key, metric) not in judged
        and all(side.valid and not side.misses for side in pair)
        and any(side.values(metric) for side in pair)
    }


def _typical(measured: Measured, metric: str) -> Row:
    values = list(measured.values(metric).values())
    row = Row(measured.key, metric, len(values))
    if lost := [record for record in measured.records if record.status != "ok"]:
        row.notes.append(f"{len(lost)} of {len(measured.records)} trials {lost[0].status}: {lost[0].reason}")
    if bounds := list(measured.bounds(metric).values()):
        row.n += len(bounds)
        # The runs that arrived are the lucky ones, so their mean would be too low.
        floor = f" and above {stats.typical(values + bounds).value:,.4g}" if min(values + bounds) > 0 else ""
        row.notes.append(
            f"{len(bounds)} of {len(values + bounds)} runs missed the target, so the typical value is unknown{floor}"
        )
        return row
    if values and min(values) > 0:
        row.value = stats.typical(values, is_sequential=measured.is_sequential)
    elif values:
        row.value = stats.mean(values, is_sequential=measured.is_sequential)
        row.notes.append("an arithmetic mean with no ratio, since not all values are above zero")
    if row.value and measured.never_settles:
        row.value = stats.Estimate(row.value.value)
    if metric in measured.gathered("measured_once"):
        row.notes.append("published, not measured" if metric.startswith(PUBLISHED) else "measured once")
    elif len(values) == 1:
        row.notes.append("one trial gives no interval")
    row.notes += measured.why_not(metric)
    return row


def _share_reached(measured: Measured) -> Row:
    hits = int(sum(measured.values(REACHED).values()))
    return Row(measured.key, REACHED, hits + measured.misses, stats.share(hits, hits + measured.misses))


def _mlperf_score(rival: Measured, metric: str) -> Row:
    values = list(rival.values(metric).values())
    row, score = Row(rival.key, MLPERF_SCORE, len(values) + rival.misses), stats.mlperf_score(values, rival.misses)
    if score is None:
        row.notes.append("invalid: two or more runs missed the target" if rival.misses > 1 else "it needs three runs")
    else:
        row.value = stats.Estimate(score)
        row.notes += [] if row.n == _MLPERF_RUNS else [f"of {row.n} runs, where MLPerf asks for {_MLPERF_RUNS}"]
    return row


def _sameness(rival: Measured, baseline: Measured, axis: str) -> list[str]:
    if baseline is rival:
        return []
    if cause := why_unseen(rival, baseline):
        return [cause]
    if axis == REVISION and rival.commit:
        return revision_notes(rival, baseline)
    is_same = rival.code and axis in ("source", "python") and rival.imported == baseline.imported
    return [_SAME_CODE] if is_same and not read_other_files(rival, baseline) else []
