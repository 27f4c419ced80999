"""Each configuration's typical values, and its ratios to the baseline."""

from dataclasses import dataclass, field

from benchlib.core import power, stats
from benchlib.core.contracts import PUBLISHED, REACHED, Metric
from benchlib.core.settings import digest
from benchlib.results.measured import Measured, Values
from benchlib.spec.model import Comparison, Watch
from benchlib.support.records import Record

STORED_RESULTS = (
    "compared with stored results: not all trials shared their rounds, so a change in the machine "
    "could pass for a difference; to measure afresh run `benchlib clean --trials SPEC`"
)
_OTHER_NODES = "ran on other nodes than the baseline and at other times, so the two share no drift"
UNPAIRED = "unpaired: the two sides ran at different times, so a change in the machine could pass for a difference"
_SAME_CODE = "both sides imported the same code, as far as import statements show; check `source` and `python`"
_INTERRUPTED = "a round was interrupted, and finished in a later run"
MLPERF_SCORE = "mlperf_score_seconds"
_MLPERF_RUNS = 5


@dataclass
class Row:
    configuration: str
    metric: str
    n: int
    value: stats.Estimate | None = None
    ratio: stats.Estimate | None = None
    verdict: str | None = None
    # Whether the verdict rests on enough trials to be one.
    judged: bool = False
    # The smallest regression that its noise lets show, and the repeats that would settle it if it is inconclusive.
    detectable: float | None = None
    repeats_needed: int | None = None
    notes: list[str] = field(default_factory=list)


@dataclass
class Summary:
    rows: list[Row]
    comparisons: int
    # Rivals of a baseline that fell short of the spec's `quality`.
    misses: int


def summarise(configurations: list[Measured], headline: Metric, comparison: Comparison | None) -> Summary:
    baselines = {
        digest(each.group): each
        for each in configurations
        if comparison and each.labels[comparison.axis] == comparison.baseline
    }
    rivals = [each for each in configurations if baselines.get(digest(each.group), each) is not each]
    judged = [Watch(*headline, comparison.tolerance), *comparison.watch] if comparison else []
    watched = {each.metric: each for each in judged}
    alpha = stats.ALPHA / max(len(rivals) * len(watched), 1)  # Bonferroni: 5% for the whole spec
    rows = []
    for each in configurations:
        baseline = baselines.get(digest(each.group))
        valid = [record for record in each.records if record["status"] == "ok"]
        metrics = (metric for part in ("metrics", "at_least", "unmeasured") for one in valid for metric in one[part])
        for metric in dict.fromkeys([headline.name, *metrics, *([REACHED] if each.misses else [])]):
            row = _share_reached(each) if metric == REACHED and each.has_target else _typical(each, metric)
            if metric == headline.name:
                row.notes += each.gathered("caveats")
                row.notes += [_INTERRUPTED] if any(record.get("interrupted") for record in each.records) else []
                row.notes += [f"not ranked: {each.first_miss}"] if row.value and each.misses else []
                row.notes += [_SAME_CODE] if comparison and _is_same_code(each, baseline, comparison.axis) else []
            if metric in watched and not (metric == REACHED and each.has_target):
                _compare_watched(row, each, baseline, alpha, watched[metric])
            elif comparison and row.value and not (metric == REACHED and each.has_target):
                _compare(row, each, baseline, alpha)
            rows.append(row)
        rows += [_mlperf_score(each, headline.name)] if each.records[0]["kind"] == "train" else []
    return Summary(rows, len(rivals) * len(watched), sum(bool(each.misses) for each in rivals))


def _typical(each: Measured, metric: str) -> Row:
    values = list(each.values(metric).values())
    row = Row(each.key, metric, len(values))
    if lost := [record for record in each.records if record["status"] != "ok"]:
        row.notes.append(f"{len(lost)} of {len(each.records)} trials {lost[0]['status']}: {lost[0]['reason']}")
    if bounds := list(each.bounds(metric).values()):
        row.n += len(bounds)
        # The runs that arrived are the lucky ones, so their mean would be too low.
        floor = f" and above {stats.typical(values + bounds).value:,.4g}" if min(values + bounds) > 0 else ""
        row.notes.append(
            f"{len(bounds)} of {len(values + bounds)} runs missed the target, so the typical value is unknown{floor}"
        )
        return row
    if values and min(values) > 0:
        row.value = stats.typical(values)
    elif values:
        row.value = stats.mean(values)
        row.notes.append("an arithmetic mean with no ratio, since not all values are above zero")
    if metric in each.gathered("measured_once"):
        row.notes.append("published, not measured" if metric.startswith(PUBLISHED) else "measured once, at conversion")
    elif len(values) == 1:
        row.notes.append("one trial gives no interval")
    row.notes += each.why_not(metric)
    return row


def _share_reached(each: Measured) -> Row:
    hits = int(sum(each.values(REACHED).values()))
    return Row(each.key, REACHED, hits + each.misses, stats.share(hits, hits + each.misses))


def _mlperf_score(each: Measured, metric: str) -> Row:
    values = list(each.values(metric).values())
    row, score = Row(each.key, MLPERF_SCORE, len(values) + each.misses), stats.mlperf_score(values, each.misses)
    if score is None:
        row.notes.append("invalid: two or more runs missed the target" if each.misses > 1 else "it needs three runs")
    else:
        row.value = stats.Estimate(score)
        row.notes += [] if row.n == _MLPERF_RUNS else [f"of {row.n} runs, where MLPerf asks for {_MLPERF_RUNS}"]
    return row


def _is_same_code(each: Measured, baseline: Measured | None, axis: str) -> bool:
    if not (baseline and each.code and baseline is not each):
        return False
    return axis in ("source", "python") and each.imported == baseline.imported


def _compare_watched(row: Row, each: Measured, baseline: Measured | None, alpha: float, watch: Watch) -> None:
    if baseline and (each.bounds(row.metric) or baseline.bounds(row.metric)):
        _judge_by_bounds(row, each, baseline, alpha, watch.tolerance)
    elif row.value:
        _compare(row, each, baseline, alpha)
        _judge(row, each, baseline, alpha, watch)
        if baseline and not (row.verdict or each.misses or baseline.misses):
            _judge_by_difference(row, each, baseline, alpha, watch)


def _judge_by_difference(row: Row, each: Measured, baseline: Measured, alpha: float, watch: Watch) -> None:
    """A count may be zero, which has no ratio."""
    ours, theirs = (list(side.values(row.metric).values()) for side in (each, baseline))
    if min(len(ours), len(theirs)) < stats.FEWEST_FOR_VERDICT:
        return
    sign, margin = 1 if watch.better == "higher" else -1, watch.tolerance * abs(stats.mean(theirs).value)
    _, low, high = stats.mean([sign * (a - b) for a, b in zip(ours, theirs, strict=False)], alpha)
    assert low is not None and high is not None
    holds = {"faster": low > margin, "slower": high < -margin, "equivalent": -margin <= low and high <= margin}
    row.verdict, row.judged = next((name for name in holds if holds[name]), "inconclusive"), True


def _judge_by_bounds(row: Row, each: Measured, baseline: Measured, alpha: float, tolerance: float) -> None:
    """A run that missed would have taken longer than it ran. That can show its side to be slower, and no more."""
    ours, theirs = (side.values(row.metric) | side.bounds(row.metric) for side in (each, baseline))
    if each is baseline or not (ours and theirs):
        row.verdict = "baseline" if each is baseline else None
        return
    row.notes += ["no ratio, since the baseline missed the target"] if baseline.misses else []
    row.verdict, row.judged = "inconclusive", min(len(ours), len(theirs)) >= stats.FEWEST_FOR_VERDICT
    if row.judged and min(*ours.values(), *theirs.values()) > 0 and not (each.misses and baseline.misses):
        provable = "slower" if each.misses else "faster"
        if stats.verdict(_ratio(row, ours, theirs, alpha, _why_apart(each, baseline)), "lower", tolerance) == provable:
            row.verdict = provable


def _compare(row: Row, each: Measured, baseline: Measured | None, alpha: float) -> None:
    ours, theirs = each.values(row.metric), baseline.values(row.metric) if baseline else {}
    if each.misses:
        row.notes.append("no ratio, since it missed the target")
    elif baseline and baseline.misses:
        row.notes.append("no ratio, since the baseline missed the target")
    elif not (baseline and theirs):
        row.notes.append("its baseline has no valid trial" if baseline else "its group has no baseline")
    elif min(*ours.values(), *theirs.values()) <= 0:
        row.notes += [] if min(ours.values()) <= 0 else ["no ratio, since the baseline is not above zero"]
    else:
        row.ratio = (
            stats.Estimate(1.0) if each is baseline else _ratio(row, ours, theirs, alpha, _why_apart(each, baseline))
        )


def ratio_between(each: Measured, other: Measured, metric: str, alpha: float) -> tuple[stats.Estimate, list[str]]:
    """Of any two configurations, with what weakens it."""
    ours, theirs, row = each.values(metric), other.values(metric), Row(each.key, metric, 0)
    if each.records[0]["round"] == other.records[0]["round"]:
        return _ratio(row, ours, theirs, alpha, _why_apart(each, other)), row.notes
    starts = [[record["started"] for record in side.records] for side in (each, other)]
    took_turns = max(map(min, starts)) < min(map(max, starts))
    ratio = stats.unpaired_ratio(list(ours.values()), list(theirs.values()), alpha)
    return ratio, [] if took_turns else [STORED_RESULTS]


def _why_apart(each: Measured, baseline: Measured) -> str | None:
    theirs = baseline.jobs
    if each.origin != baseline.origin:
        return UNPAIRED
    return _OTHER_NODES if any(theirs.get(turn, job) != job for turn, job in each.jobs.items()) else None


def _ratio(row: Row, ours: Values, theirs: Values, alpha: float, why_apart: str | None) -> stats.Estimate:
    if why_apart:
        row.notes.append(why_apart)
    elif ours.keys() == theirs.keys():
        return stats.paired_ratio(list(ours.values()), [theirs[key] for key in ours], alpha)
    attempts = dict(theirs.keys())
    if why_apart != UNPAIRED and any(attempts.get(repeat, attempt) != attempt for repeat, attempt in ours):
        row.notes.append(STORED_RESULTS)
    return stats.unpaired_ratio(list(ours.values()), list(theirs.values()), alpha)


def _judge(row: Row, each: Measured, baseline: Measured | None, alpha: float, watch: Watch) -> None:
    if each is baseline:
        row.verdict = "baseline"
    elif baseline and row.ratio:
        row.notes += [f"the baseline {caveat}" for caveat in baseline.gathered("caveats") if caveat not in row.notes]
        row.notes += _unasked_differences(each.first_valid, baseline.first_valid)
        repeats = min(row.n, len(baseline.values(row.metric)))
        row.judged = repeats >= stats.FEWEST_FOR_VERDICT
        row.verdict = stats.verdict(row.ratio, watch.better, watch.tolerance) if row.judged else "inconclusive"
        if row.judged and row.ratio.high:
            row.detectable = power.detectable(row.ratio, repeats, alpha, watch.tolerance)
        if row.detectable is not None and row.verdict == "inconclusive":
            row.repeats_needed = power.repeats_for_verdict(row.ratio, repeats, alpha, watch.tolerance)
        if not row.judged:
            row.notes.append(f"a verdict needs {stats.FEWEST_FOR_VERDICT} valid trials on both sides")


def _unasked_differences(ours: Record, theirs: Record) -> list[str]:
    notes = []
    for name, value in ours["observed"].items():
        other = theirs["observed"].get(name, value)
        if other != value and name != "disk" and None in (ours["settings"].get(name), theirs["settings"].get(name)):
            notes.append(f"ran with {name} {value}, and the baseline with {other}")
        elif other != value and name == "disk" and ours["settings"]["data_dir"] == theirs["settings"]["data_dir"]:
            notes.append(
                f"read from the disk at {value}, and the baseline from {other}; put both on one with `data_dir`"
            )
    return notes
