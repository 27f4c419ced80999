"""Warnings that no single trial can give."""

import math
from collections import defaultdict
from collections.abc import Iterator
from statistics import fmean, geometric_mean, median

from benchlib.core import stats
from benchlib.core.stats import FEWEST_FOR_VERDICT
from benchlib.core.tasks import OFF_CLOCK
from benchlib.core.turns import CORE_WAIT
from benchlib.results.measured import Measured, Values

_BUSY_CORES = 0.3
# The kernel counts CPU time in ticks of 10 ms, so less than this is no evidence.
_LEAST_SECONDS = 0.1
_CONTENDERS = {
    "other_cpu_seconds": "other processes were using the CPUs; end them (`benchlib doctor` names them), "
    "then measure again, for a spec with `--fresh`",
    "stolen_cpu_seconds": "the host gave this virtual machine's CPUs to others; use a dedicated one, or more time",
}
_CORRECTED = (
    "other processes were using the CPUs; the wait for a core is not in the times, but shared caches may lengthen them"
)
APART = "apart from the usual"
_FEWEST_ROUNDS, _LEAST_DRIFT, _DRIFT_ALPHA = 4, 0.05, 0.02
# A trial stands apart if it is this factor from the median, and this many median deviations too.
_LEAST_FACTOR, _LEAST_DEVIATIONS = 1.25, 10


def contention(measured: Measured) -> Iterator[str]:
    """In one trial, or over all of them where each is too short to tell."""
    for metric, warning in () if measured.records[0].smoke else _CONTENDERS.items():
        watched = (record for record in measured.records if metric in record.metrics)
        seen = [(run.metrics[metric], run.duration_seconds - run.metrics.get(OFF_CLOCK, 0)) for run in watched]
        seen.append((sum(taken for taken, _ in seen), sum(seconds for _, seconds in seen)))
        if any(taken >= max(_BUSY_CORES * seconds, _LEAST_SECONDS) for taken, seconds in seen):
            is_corrected = all(CORE_WAIT in record.observed for record in measured.valid)
            yield _CORRECTED if measured.valid and is_corrected and metric == "other_cpu_seconds" else warning


def earlier_failures(measured: Measured) -> Iterator[str]:
    if count := len(measured.failures):
        attempts = "an earlier attempt" if count == 1 else f"{count} earlier attempts"
        yield f"failed in {attempts} with the same code, before a retry ({measured.failures[0]})"


def drift(configurations: list[Measured], metric: str) -> Iterator[str]:
    """A trend in how each round stands to its configurations' typical values."""
    by_round = defaultdict(list)
    most = max(len(measured.records) for measured in configurations)
    for values in (measured.values(metric) for measured in configurations if len(measured.records) == most):
        if len(values) >= _FEWEST_ROUNDS and min(values.values()) > 0:
            typical = geometric_mean(values.values())
            for (repeat, _), value in values.items():
                by_round[repeat].append(math.log(value) - math.log(typical))
    if not by_round:
        return
    slope = stats.trend(
        list(by_round), list(map(fmean, by_round.values())), _DRIFT_ALPHA, configurations[0].is_sequential
    )
    levels, end = [fmean(by_round[repeat]) for repeat in sorted(by_round)], max(len(by_round) // 8, 1)
    change = math.expm1(min(fmean(levels[-end:]) - fmean(levels[:end]), 100))
    if (slope.low or 0) * (slope.high or 0) > 0 and abs(change) >= _LEAST_DRIFT:
        yield (
            f"{metric} drifted by {change:+.0%} from the first round to the last, which blurs values more than ratios; "
            "let the machine warm up or cool down, look for something that grows, and run `benchlib doctor`"
        )


def standing_apart(measured: Measured, metric: str) -> Values:
    """The trials that are far from their configuration's others. They stay in every figure, and are named."""
    values = measured.values(metric)
    if len(values) < FEWEST_FOR_VERDICT or min(values.values()) <= 0:
        return {}
    centre = median(map(math.log, values.values()))
    distances = {turn: abs(math.log(value) - centre) for turn, value in values.items()}
    bound = max(math.log(_LEAST_FACTOR), _LEAST_DEVIATIONS * median(distances.values()))
    return {turn: values[turn] for turn in values if distances[turn] > bound}


def outlier_warnings(measured: Measured, metric: str) -> Iterator[str]:
    if apart := standing_apart(measured, metric):
        usual = median(value for turn, value in measured.values(metric).items() if turn not in apart)
        first = list(apart.items())[:3]
        trials = " and ".join(f"{value / usual:.2f}× in round {repeat}" for (repeat, _), value in first)
        subject = "one trial stands" if len(apart) == 1 else f"{len(apart)} trials stand"
        yield f"{subject} {APART} {metric}, at {trials}; look for a cold cache or a disturbance"
