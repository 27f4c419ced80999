"""How often a spec's intervals all hold the typical ratio at the stop: `python -m benchmarks.stopping_coverage`.

It simulates 10,000 specs for each row. It looks after every round, which is more often than benchlib does. A round has
2% noise in its ratio, and the machine drifts by 10% over 30 rounds. A stall adds 30% to one trial in twenty.
"""

import numpy as np

from benchlib.core import stats
from benchlib.results.stopping import FEWEST_FOR_A_DRAW

SPECS, TOLERANCE, FIRST_ROUNDS = 10_000, np.log(1.02), 4
_NOISE, _DRIFT, _STALL, _STALL_CHANCE = 0.02 / 2**0.5, 0.1 / 30, np.log(1.3), 0.05
# The second lies on the tolerance, where no number of rounds gives a true verdict.
TRUTHS = np.log([1, 1.02, 1.05, 1.2])


def coverage(
    rivals: int, most_rounds: int, stalls: str, is_costly: bool = False, specs: int = SPECS, of_mean: bool = False
) -> tuple[float, float]:
    """The share of specs in which all intervals hold, and the mean rounds of a rival.

    They are to hold the ratio of a round without a stall, or with `of_mean` the geometric mean of all rounds.
    A costly spec first has five rounds with Student's interval, and carries on only from an open verdict.
    """
    luck, alpha = np.random.default_rng(0), stats.ALPHA / (rivals - 1)
    truth = luck.choice(TRUTHS, (specs, rivals - 1))
    chance = _STALL_CHANCE * np.array([stalls == "all", *[stalls != "none"] * (rivals - 1)])
    typical = truth + of_mean * _STALL * (chance[1:] - chance[0])
    total, squares, rounds = (np.zeros_like(truth) for _ in range(3))
    is_open, holds = np.ones_like(truth, bool), np.ones_like(truth, bool)
    for count in range(1, most_rounds + 1):
        # Each trial meets the drift at its own place in the round.
        logs = _DRIFT * (count + luck.random((specs, rivals))) + luck.normal(0, _NOISE, (specs, rivals))
        logs += _STALL * (luck.random((specs, rivals)) < chance)
        ratios = truth + logs[:, 1:] - logs[:, :1]
        total, squares, rounds = total + ratios, squares + ratios**2, rounds + is_open
        if count < FIRST_ROUNDS + is_costly:
            continue
        is_fixed, mean = is_costly and count == 5, total / count
        margin = stats.critical_value(count - 1, alpha, not is_fixed) * np.sqrt(
            (squares / count - mean**2) / (count - 1)
        )
        holds = np.where(is_open, abs(mean - typical) <= margin, holds)
        is_draw = (abs(mean) + margin <= TOLERANCE) & (is_fixed or count >= FEWEST_FOR_A_DRAW)
        is_open &= ~(is_draw | (abs(mean) - margin > TOLERANCE))
    return holds.all(axis=1).mean(), rounds.mean()


if __name__ == "__main__":
    print("| rivals | stalls | 30 rounds at most | carrying on to 500 | five fixed, then carrying on |")
    for rivals in (2, 20):
        for stalls, of_mean in (("none", False), ("all", False), ("one side", False), ("one side", True)):
            found = (
                coverage(rivals, *way, of_mean=of_mean)[0] for way in [(30, stalls), (500, stalls), (500, stalls, True)]
            )
            cells = " | ".join(f"{held:.1%}" for held in found)
            print(f"| {rivals} | {stalls}{', and the mean' * of_mean} | {cells} |", flush=True)
