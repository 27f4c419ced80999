"""A row's ratio to its baseline, and the verdict on that."""

import math
from dataclasses import dataclass, field

from benchlib.core import power, stats
from benchlib.core.comparisons import Watch
from benchlib.core.fingerprints import INPUTS
from benchlib.core.settings import COMMIT, COMMIT_SUBJECT, without
from benchlib.core.turns import TIMING
from benchlib.results.measured import Measured, Values
from benchlib.results.warnings import earlier_failures, outlier_warnings, standing_apart
from benchlib.store.records import Record

_STORED_RESULTS = (
    "compared with stored results: not all trials shared their rounds, so a change in the machine "
    "could pass for a difference; to measure afresh run `benchlib clean --trials SPEC`"
)
_OTHER_NODES = "ran on other nodes than the baseline and at other times, so the two share no drift"
UNPAIRED = "unpaired: the two sides ran at different times, so a change in the machine could pass for a difference"
# Groups share no round, so they can run apart even when both are fresh.
_OTHER_GROUP = f"{UNPAIRED}; if one is from an earlier run, `benchlib clean --trials SPEC` has both measured afresh"
# What a trial observes that is no setting: the settings that ask for it, and the note.
_DIFFERENCES = {
    "disk": (["data_dir"], "read from the disk at {}, and the baseline from {}; put both on one with `data_dir`"),
    "start": (["fork_server"], "started {} and the baseline {}; `fork_server: false` starts both alike"),
    TIMING: (["turns"], "was timed {} and the baseline {}; `turns: false` times both alike"),
    INPUTS: (["make_inputs"], "got {}, and the baseline {}; new ones are colder, so a call may take longer"),
    "samples an epoch": (["dataset", "filter", "batches"], "delivered {} samples an epoch, and the baseline {}"),
    "tokens an epoch": (["dataset", "count", "batches"], "delivered {} tokens an epoch, and the baseline {}"),
}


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
    # For an inconclusive one: the winning verdict that the rounds give in which no trial stands apart.
    verdict_without_outliers: str | None = None
    # The smallest regression that its noise lets show, and the repeats that would settle it if it is inconclusive.
    detectable: float | None = None
    repeats_needed: int | None = None
    notes: list[str] = field(default_factory=list)
    # `slower` or `faster`, where its interval reaches past a gate's bound.
    not_ruled_out: list[str] = field(default_factory=list)

    @property
    def note(self) -> str:
        return "; ".join(self.notes)


def compare_watched(row: Row, rival: Measured, baseline: Measured | None, alpha: float, watch: Watch) -> None:
    if baseline and (rival.bounds(row.metric) or baseline.bounds(row.metric)):
        _judge_by_bounds(row, rival, baseline, alpha, watch)
    elif row.value:
        compare(row, rival, baseline, alpha)
        _judge(row, rival, baseline, alpha, watch)
        if baseline and row.judged and row.verdict == "inconclusive":
            _judge_without_outliers(row, rival, baseline, alpha, watch)
        if baseline and not (row.verdict or rival.misses or baseline.misses):
            _judge_by_difference(row, rival, baseline, alpha, watch)


def _judge_without_outliers(row: Row, rival: Measured, baseline: Measured, alpha: float, watch: Watch) -> None:
    """One cold trial can widen an interval until it hides any regression."""
    apart = [standing_apart(side, row.metric) for side in (rival, baseline)]
    if not any(apart):
        return
    sides = (side.values(row.metric) for side in (rival, baseline))
    ours, theirs = (
        {turn: side[turn] for turn in side if turn not in own} for side, own in zip(sides, apart, strict=True)
    )
    ratio = _if_settled(_ratio([], ours, theirs, alpha, rival, baseline), rival, baseline)
    if (verdict := stats.verdict(ratio, watch.better, watch.tolerance)) in ("faster", "slower"):
        row.verdict_without_outliers = verdict
        row.notes.append(f"without the trials that stand apart it is {verdict}, at a ratio of {ratio.value:.3g}")


def _judge_by_difference(row: Row, rival: Measured, baseline: Measured, alpha: float, watch: Watch) -> None:
    """A count may be zero, which has no ratio."""
    sign = 1 if watch.better == "higher" else -1
    ours, theirs = ({key: sign * value for key, value in side.values(row.metric).items()} for side in (rival, baseline))
    if min(len(ours), len(theirs)) < stats.FEWEST_FOR_VERDICT:
        return
    scale = abs(stats.mean(list(theirs.values())).value)
    margin, bound = watch.tolerance * scale, watch.bound * scale
    if shared := shared_rounds(ours, theirs, rival, baseline):
        _, low, high = stats.mean([ours[key] - theirs[key] for key in shared], alpha, rival.is_sequential)
    else:
        _, low, high = stats.unpaired_difference(list(ours.values()), list(theirs.values()), alpha, rival.is_sequential)
    low, high = (-math.inf, math.inf) if low is None or high is None else (low, high)
    holds = {"faster": low > margin, "slower": high < -margin, "equivalent": -margin <= low and high <= margin}
    row.verdict, row.judged = next((name for name in holds if holds[name]), "inconclusive"), True
    row.not_ruled_out = ["slower"] * (low < -bound) + ["faster"] * (high > bound)


def _judge_by_bounds(row: Row, rival: Measured, baseline: Measured, alpha: float, watch: Watch) -> None:
    """A run that missed would have taken longer than it ran. That can show its side to be slower, and no more."""
    ours, theirs = (side.values(row.metric) | side.bounds(row.metric) for side in (rival, baseline))
    if rival is baseline or not (ours and theirs):
        row.verdict = "baseline" if rival is baseline else None
        return
    row.notes += ["no ratio, since the baseline missed the target"] if baseline.misses else []
    row.verdict, row.judged = "inconclusive", min(len(ours), len(theirs)) >= stats.FEWEST_FOR_VERDICT
    row.not_ruled_out = ["slower", "faster"]
    if row.judged and min(*ours.values(), *theirs.values()) > 0 and not (rival.misses and baseline.misses):
        provable = "slower" if rival.misses else "faster"
        ratio = _ratio(row.notes, ours, theirs, alpha, rival, baseline)
        if stats.verdict(ratio, "lower", watch.tolerance) == provable:
            row.verdict = provable
        row.not_ruled_out = sorted({provable, *_past_bound(ratio, watch._replace(better="lower"))})


def _past_bound(ratio: stats.Estimate, watch: Watch) -> list[str]:
    """The verdicts towards which the interval reaches past the gate's bound."""
    above, below = ("slower", "faster") if watch.better == "lower" else ("faster", "slower")
    past = [above] if ratio.high is None or ratio.high > 1 + watch.bound else []
    return past + ([below] if ratio.low is None or ratio.low < 1 / (1 + watch.bound) else [])


def compare(row: Row, rival: Measured, baseline: Measured | None, alpha: float) -> None:
    ours, theirs = rival.values(row.metric), baseline.values(row.metric) if baseline else {}
    if rival.misses:
        row.notes.append("no ratio, since it missed the target")
    elif baseline and baseline.misses:
        row.notes.append("no ratio, since the baseline missed the target")
    elif not baseline:
        row.notes.append("its group has no baseline")
    elif not theirs:
        row.notes.append("its baseline has no value for this" if baseline.valid else "its baseline has no valid trial")
    elif min(*ours.values(), *theirs.values()) <= 0:
        row.notes += [] if min(ours.values()) <= 0 else ["no ratio, since the baseline is not above zero"]
    elif not stats.has_ratio(list(ours.values()), list(theirs.values())):
        row.notes.append("no ratio, since it lies over 300 orders of magnitude from the baseline")
    elif rival is baseline:
        row.ratio = stats.Estimate(1.0)
    else:
        row.ratio = _if_settled(_ratio(row.notes, ours, theirs, alpha, rival, baseline), rival, baseline)


def ratio_between(rival: Measured, other: Measured, metric: str, alpha: float) -> tuple[stats.Estimate, list[str]]:
    """Of any two configurations, with what weakens it."""
    ours, theirs, notes = rival.values(metric), other.values(metric), list[str]()
    if rival.records[0].round == other.records[0].round:
        return _if_settled(_ratio(notes, ours, theirs, alpha, rival, other), rival, other), notes
    starts = [[record.started for record in side.records] for side in (rival, other)]
    took_turns = max(map(min, starts)) < min(map(max, starts))
    ratio = stats.unpaired_ratio(list(ours.values()), list(theirs.values()), alpha, rival.is_sequential)
    return _if_settled(ratio, rival, other), [] if took_turns else [_OTHER_GROUP]


def _if_settled(ratio: stats.Estimate, *sides: Measured) -> stats.Estimate:
    return stats.Estimate(ratio.value) if any(side.never_settles for side in sides) else ratio


def _why_apart(rival: Measured, baseline: Measured) -> str | None:
    theirs = baseline.jobs
    if rival.origin != baseline.origin:
        return UNPAIRED
    return _OTHER_NODES if any(theirs.get(turn, job) != job for turn, job in rival.jobs.items()) else None


def shared_rounds(ours: Values, theirs: Values, rival: Measured, baseline: Measured) -> list[tuple[int, int]]:
    """Those by which the two are paired, or none. Where rivals leave once they are settled, not all need be shared."""
    shared = [turn for turn in ours if turn in theirs]
    are_enough = rival.is_sequential and len(shared) >= stats.FEWEST_FOR_VERDICT
    return shared if (are_enough or ours.keys() == theirs.keys()) and not _why_apart(rival, baseline) else []


def _ratio(
    notes: list[str], ours: Values, theirs: Values, alpha: float, rival: Measured, baseline: Measured
) -> stats.Estimate:
    if shared := shared_rounds(ours, theirs, rival, baseline):
        pair = [ours[turn] for turn in shared], [theirs[turn] for turn in shared]
        return stats.paired_ratio(*pair, alpha, rival.is_sequential)
    why_apart, attempts = _why_apart(rival, baseline), dict(theirs.keys())
    notes += [why_apart] if why_apart else []
    if why_apart != UNPAIRED and any(attempts.get(repeat, attempt) != attempt for repeat, attempt in ours):
        notes.append(_STORED_RESULTS)
    # Neither folder's rounds stopped for a comparison with the other.
    is_sequential = rival.is_sequential and why_apart != UNPAIRED
    return stats.unpaired_ratio(list(ours.values()), list(theirs.values()), alpha, is_sequential)


def _judge(row: Row, rival: Measured, baseline: Measured | None, alpha: float, watch: Watch) -> None:
    if rival is baseline:
        row.verdict = "baseline"
    elif baseline and row.ratio:
        row.notes += [f"the baseline {caveat}" for caveat in baseline.caveats if caveat not in row.notes]
        row.notes += [f"the baseline {failure}" for failure in earlier_failures(baseline)]
        row.notes += [f"in the baseline {warning}" for warning in outlier_warnings(baseline, row.metric)]
        row.notes += _unasked_differences(rival.valid[0], baseline.valid[0])
        repeats = min(row.n, len(baseline.values(row.metric)))
        row.judged = repeats >= stats.FEWEST_FOR_VERDICT
        row.verdict = stats.verdict(row.ratio, watch.better, watch.tolerance) if row.judged else "inconclusive"
        if row.judged and row.ratio.high:
            repeats = (
                len(shared_rounds(rival.values(row.metric), baseline.values(row.metric), rival, baseline)) or repeats
            )
            noise = row.ratio, repeats, alpha, watch.tolerance, rival.is_sequential and rival.origin == baseline.origin
            row.detectable = power.detectable(*noise)
            row.repeats_needed = power.repeats_for_verdict(*noise) if row.verdict == "inconclusive" else None
        row.not_ruled_out = _past_bound(row.ratio, watch)
        if not row.judged:
            row.notes.append(f"a verdict needs {stats.FEWEST_FOR_VERDICT} valid trials on both sides")


def _unasked_differences(ours: Record, theirs: Record) -> list[str]:
    notes, settings = [], (ours.settings, theirs.settings)
    names = {*ours.settings, *theirs.settings}
    varied = {name.partition(".")[0] for name in names if ours.settings.get(name) != theirs.settings.get(name)}
    for name, value in without(ours.observed, COMMIT, COMMIT_SUBJECT).items():
        other = theirs.observed.get(name, value)
        is_said = f"ran with {name} " in " ".join(ours.caveats + theirs.caveats)
        causes, note = _DIFFERENCES.get(name) or ((), f"ran with {name} {{}}, and the baseline with {{}}")
        is_asked = varied & set(causes) if causes else None not in (side.get(name) for side in settings)
        if other != value and not (is_asked or is_said):
            notes.append(note.format(value, other))
    return notes
