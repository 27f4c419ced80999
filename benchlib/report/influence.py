"""Which setting matters most."""

import math
import sys
from collections import defaultdict
from statistics import fmean, variance
from typing import NamedTuple

from benchlib.core.settings import caption, without
from benchlib.core.stats import ALPHA, special
from benchlib.report.findings import Findings
from benchlib.report.wording import figure, quantity

# Of the two strongest factors' logarithms.
_CLEAR_LEAD = 1.25
_LARGEST_LOG = math.log(sys.float_info.max)


class Influence(NamedTuple):
    """The largest value over the smallest when only this axis changes: typical, least and most over the others."""

    axis: str
    factor: float
    least: float
    most: float
    is_beyond_noise: bool


def influences(findings: Findings) -> list[Influence]:
    """The strongest first."""
    if len(findings.varied) < 2 or findings.manifest.smoke or findings.manifest.tuning:
        return []
    found = filter(None, (_influence(findings, axis) for axis in findings.varied))
    return sorted(found, key=lambda influence: (not influence.is_beyond_noise, -influence.factor))


def most_influence(findings: Findings) -> list[str]:
    if len(found := influences(findings)) < 2 or not found[0].is_beyond_noise:
        return []
    first, second = found[:2]
    if second.is_beyond_noise and first.factor ** (1 / _CLEAR_LEAD) < second.factor:
        factors = f"factors of {figure(first.factor)} and {figure(second.factor)}"
        return [f"{first.axis} and {second.axis} matter about alike, by {factors} in the {quantity(findings)}."]
    other = f"{figure(second.factor)} for {second.axis}" if second.is_beyond_noise else "no clear effect of the others"
    change = f"changing it alone moves the {quantity(findings)} by a factor of {figure(first.factor)}"
    return [f"{first.axis} matters most: {change}, against {other}."]


def _influence(findings: Findings, axis: str) -> Influence | None:
    alike = defaultdict(list)
    for result in (result for result in findings.results if result.is_ranked):
        values = findings.trial_values(result).values()
        if len(values) > 1 and min(values) > 0:
            others = caption(without(result.labels, axis))
            alike[others].append(list(map(math.log, values)))
    if not (sets := [group for group in alike.values() if len(group) > 1]):
        return None
    swings = [max(map(fmean, group)) - min(map(fmean, group)) for group in sets]
    if max(swings) > _LARGEST_LOG:  # no float holds such a factor
        return None
    factor, least, most = map(math.exp, (fmean(swings), min(swings), max(swings)))
    return Influence(axis, factor, least, most, _chance_of_noise(sets) < ALPHA / len(findings.varied))


def _chance_of_noise(sets: list[list[list[float]]]) -> float:
    """An F test of the cells within each set, against the trials within each cell."""
    between = within = 0.0
    for cells in sets:
        centre = fmean(value for cell in cells for value in cell)
        between += sum(len(cell) * (fmean(cell) - centre) ** 2 for cell in cells)
        within += sum((len(cell) - 1) * variance(cell) for cell in cells)
    if not within:
        return float(not between)
    among, inside = sum(len(cells) - 1 for cells in sets), sum(len(cell) - 1 for cells in sets for cell in cells)
    return float(special().fdtrc(among, inside, between / among / (within / inside)))
