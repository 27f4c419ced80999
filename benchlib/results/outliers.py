"""Trials that stand apart from their configuration's others. They stay in every figure, and are named."""

import math
from collections.abc import Iterator
from statistics import median

from benchlib.core.stats import FEWEST_FOR_VERDICT
from benchlib.results.measured import Measured, Values

# A trial stands apart if it is this factor from the median, and this many median deviations too.
_LEAST_FACTOR, _LEAST_DEVIATIONS = 1.25, 10


def standing_apart(measured: Measured, metric: str) -> Values:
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
        trials = " and ".join(f"{value:.4g} in round {repeat}" for (repeat, _), value in list(apart.items())[:3])
        subject = "one trial stands" if len(apart) == 1 else f"{len(apart)} trials stand"
        yield (
            f"{subject} apart, with a {metric} of {trials} where the others have about {usual:.4g}; "
            "look for a cold cache or a disturbance"
        )
