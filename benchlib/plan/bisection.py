"""The rounds of `benchlib bisect`.

The search adds rounds until it knows which way to go. That would bias a verdict, so its rounds count in none: all that
the answer claims comes from fresh rounds, whose number is fixed before they run.
"""

import math
from collections.abc import Iterator, Sequence
from itertools import pairwise
from statistics import fmean

from benchlib.core import step_detection
from benchlib.core.revisions import BISECT_PARTS
from benchlib.core.step_detection import Costs
from benchlib.plan.commit_range import CommitPlanner, noise_of

# The search looks at its results after so many rounds. Both ends get more at once, since all else rests on them.
_LOOKS = (5, 10, 20, 40)
# It is sure of its way at so many standard errors.
_CLEAR = 3
# With an error below this share of the whole slowdown, a commit that is on neither side has a part of it.
_FINE = 1 / 16


def follow_bisection(planner: CommitPlanner) -> None:
    good, bad = min(planner.commit_range.revisions), max(planner.commit_range.revisions)
    threshold, gains = math.log1p(planner.commit_range.tolerance), list[float]()
    if len(planner.open([good, bad])) == 2:
        for first, last in _looks(planner, [good, bad], "both ends", _LOOKS[1:]):
            whole = step_detection.median_estimate(gains := step_detection.differences(last, first))
            if abs(whole.centre - threshold) > _CLEAR * whole.error:
                break
    size = 0 if planner.gaps else step_detection.median_estimate(gains).centre
    if size > threshold:
        parent, suspect, noise = _narrow(planner, good, bad, size, gains)
        # The search stopped when the slowdown looked clear, so it may be smaller than it looked.
        repeats = planner.fresh_rounds(size - whole.error, noise, len(BISECT_PARTS))
        places = [good, parent, suspect, bad]
    else:
        places, repeats = [good, bad], range(1, 2) if planner.gaps else planner.fresh_rounds(math.inf, 0, 1)
    fresh = planner.measure(sorted(set(places)), "fresh", repeats)
    assert planner.plan.route
    planner.plan.route.confirmations = [[fresh[place].identity.key for place in places]]
    planner.finish(fresh.values(), {*places, *planner.gaps})


def _narrow(planner: CommitPlanner, low: int, high: int, size: float, gains: list[float]) -> tuple[int, int, float]:
    """Always into the half that holds more of the slowdown. Also gives the noise of one round's difference."""
    # A few rounds can look far steadier than they are, so each step also goes by the spread of those before it.
    spreads, noises, number = [step_detection.spread(gains) * math.sqrt(3 / 4)], [noise_of(gains)], 0
    while candidates := [place for place in range(low + 1, high) if place not in planner.gaps]:
        middle, number = min(candidates, key=lambda place: abs(2 * place - low - high)), number + 1
        if not planner.open([middle]):
            continue
        side = None
        for first, between, last in _looks(planner, [low, middle, high], f"step {number}"):
            shared = [turn for turn in between if turn in first and turn in last]
            offsets = [between[turn] - (first[turn] + last[turn]) / 2 for turn in shared] or [0]
            side = step_detection.median_estimate(offsets, fmean(spreads))
            noise = noise_of(step_detection.differences(last, first))
            if abs(side.centre) > _CLEAR * side.error or side.error < _FINE * size:
                break
        if low in planner.gaps or high in planner.gaps:  # it ran before and fails now, which the fresh rounds will show
            break
        if side and middle not in planner.gaps:
            low, high = (low, middle) if side.centre > 0 else (middle, high)
            noises.append(noise)
            spreads.append(step_detection.spread(offsets))
    return low, high, math.sqrt(sum(spread**2 for spread in noises) / len(noises))


def _looks(
    planner: CommitPlanner, places: list[int], name: str, looks: Sequence[int] = _LOOKS
) -> Iterator[list[Costs]]:
    """The commits' costs, from more rounds each time. It ends early if one of them proves to be a gap."""
    costs: list[Costs] = [{} for _ in places]
    for done, total in pairwise([0, *looks]):
        group = planner.measure(places, name, range(done + 1, total + 1))
        planner.wait()
        costs = [{**known, **planner.costs(*pair)} for known, pair in zip(costs, group.items(), strict=True)]
        if any(place in planner.gaps for place in places):
            return
        yield costs
