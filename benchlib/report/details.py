"""In words: what tuning gained, how a trial scales, which operators are right, and when a conversion pays."""

import math
import sys
from collections import defaultdict
from collections.abc import Iterator
from itertools import groupby
from operator import itemgetter
from statistics import fmean, variance
from typing import Any, NamedTuple

from benchlib.core.settings import caption, without
from benchlib.core.stats import ALPHA, Estimate, special
from benchlib.report.findings import Findings
from benchlib.report.wording import change, figure, given, listed, quantity, relation, span
from benchlib.results.payback import PAYS
from benchlib.results.verdicts import UNPAIRED
from benchlib.spec.model import CARRIED, DEFAULT, TUNED, TUNING

# In words: what tuning gained, in rounds that had no part in the choice.
_MOST_GAINS = 8


def gains(findings: Findings) -> Iterator[str]:
    if not (tuning := findings.manifest.tuning):
        return
    rows = findings.extra_tables["tuning"]
    yield from (_gain(findings, row, tuning["carry"]) for row in rows[:_MOST_GAINS])
    if rows[_MOST_GAINS:]:
        yield f"tuning.csv has {len(rows) - _MOST_GAINS} more of these."
    tried = [caption(earlier.labels) for earlier, _ in findings.earlier if earlier.stage == "search"]
    yield (
        f"The search took {len(tried):,} trials, of {len(set(tried)):,} of the {tuning['cells']:,} configurations. "
        f"All figures come from {findings.manifest.repeats} fresh rounds after it."
    )


def _gain(findings: Findings, row: dict[str, Any], carry: str) -> str:
    result = findings.by_key[row["configuration"]]
    group = without(result.labels, TUNING)
    other = next(rival for rival in findings.results if rival.labels == group | {TUNING: row["against"]})
    origin = f"the setting tuned on {carry}={findings.results[0].labels.get(carry)}"
    names = {DEFAULT: "the default", TUNED: "the tuned setting", CARRIED: origin}
    ours, theirs = (f"{names[side.labels[TUNING]]} ({caption(side.choice)})" for side in (result, other))
    if result.choice == other.choice:
        claim = f"{ours} is {names[row['against']]} itself"
    elif not row["verdict"]:
        claim = f"{ours} could not be set against {theirs}: {row['note']}"
    else:
        ratio = row["ratio"] and change(Estimate(row["ratio"], row["ratio_low"], row["ratio_high"]), quantity(findings))
        how = relation(row["verdict"], min(len(result.counted), len(other.counted)))
        claim = f"{ours} is {how} {theirs}: {ratio or row['note']}"
    return given(caption(group), f"{claim}.")


# How well a trial scales over nodes, and which rank is the slowest, in words.
_MOST_ROWS = 4


def scaling_sentences(findings: Findings) -> list[str]:
    rows = findings.extra_tables["scaling"]
    said = [
        given(findings.by_key[row["configuration"]].name if findings.varied else "", claim)
        for row in rows[-_MOST_ROWS:]
        for claim in _claims(row, findings)
    ]
    return said + [f"scaling.csv has {len(rows) - _MOST_ROWS} more configurations."] * (len(rows) > _MOST_ROWS)


def _claims(row: dict[str, Any], findings: Findings) -> Iterator[str]:
    if row["efficiency"]:
        against = findings.by_key[row["against"]].name
        efficiency = f"{figure(row['efficiency'])}{_interval(row, 'efficiency')}"
        doubt = ", which ran at another time" if UNPAIRED in (row["note"] or "") else ""
        yield f"the scaling efficiency is {efficiency} against {against}{doubt}."
    work = findings.traits.rank_work
    if (row["lag_low"] or 0) > 1:
        lag = f"{figure(row['lag'])} times as long as the others{_interval(row, 'lag')}"
        yield f"the slowest rank is {row['slowest_rank']}, on {row['slowest_host']}; its {work} takes {lag}."
    elif row["lag_low"]:
        yield f"no rank's {work} was shown to take longer than that of the others."


def _interval(row: dict[str, Any], name: str) -> str:
    return f" (95% interval {span(row[f'{name}_low'], row[f'{name}_high'])})" if row[f"{name}_low"] else ""


# On how many problems each operator is correct, and faster.
def share_sentences(findings: Findings) -> list[str]:
    sentences = []
    for (operator, circumstances), rows in groupby(
        findings.extra_tables["shares"], itemgetter("operator", "circumstances")
    ):
        correct, faster, *by_factor = rows
        opening = f"With {circumstances}, " if circumstances else ""
        said = f"{opening}operator={operator} is correct on {correct['count']} of {correct['problems']} problems"
        said += (
            f" ({correct['share']:.0%}), and correct and clearly faster on {faster['count']} ({faster['share']:.0%})"
        )
        factors = [f"{row['faster_than']:g} times on {row['count']}" for row in by_factor if row["count"]]
        said += f": by more than {listed(factors)}." if factors else "."
        undecided = f" Whether it is faster is undecided on {faster['undecided']}." if faster["undecided"] else ""
        sentences.append(said + undecided)
    return sentences


# Whether it is worth converting existing shards, in words.
_MOST_SETTINGS, _MOST_PAYING = 4, 3
_OPENINGS = {"never": "converting never pays for", "inconclusive": "it is inconclusive whether converting pays for"}


def payback_sentences(findings: Findings) -> list[str]:
    """For each configuration that read the shards in place: the conversions that pay, and then the others."""
    by_rival = defaultdict(list)
    for row in findings.extra_tables["payback"]:
        by_rival[row["against"]].append(row)
    alone, said = by_rival.pop(None, []), []
    for key, rows in list(by_rival.items())[:_MOST_SETTINGS]:
        labels = findings.by_key[key].labels
        sides = [findings.by_key[row["configuration"]].labels for row in rows]
        shared = {axis: labels[axis] for axis in findings.varied if all(side[axis] == labels[axis] for side in sides)}
        names = [caption({axis: side[axis] for axis in findings.varied if axis not in shared}) for side in sides]
        said += [given(caption(shared), claim) for claim in _payback_claims(list(zip(names, rows, strict=True)))]
    if len(by_rival) > _MOST_SETTINGS:
        said.append(f"payback.csv says whether converting pays in the other {len(by_rival) - _MOST_SETTINGS} settings.")
    if alone and not by_rival:
        said.append(f"Whether converting pays is unknown: {alone[0]['note']}.")
    return said


def _payback_claims(named: list[tuple[str, dict[str, Any]]]) -> list[str]:
    paying = sorted((pair for pair in named if pair[1]["verdict"] == PAYS), key=lambda pair: -pair[1]["saved_seconds"])
    claims = [_pays(*pair) for pair in paying[:_MOST_PAYING]]
    if rest := [f"{name} (after {_epochs(row['epochs'])})" for name, row in paying[_MOST_PAYING:]]:
        claims.append(f"converting also pays for {listed(rest)}.")
    alike = defaultdict(list)
    for name, row in named:
        if row["verdict"] != PAYS:
            alike[row["verdict"], row["note"]].append(f"{name} (at a cost of {figure(row['cost_seconds'])} s)")
    return claims + [f"{_OPENINGS[verdict]} {listed(names)}: {note}." for (verdict, note), names in alike.items()]


def _pays(name: str, row: dict[str, Any]) -> str:
    disk = f" and {figure(row['disk_bytes'] / 1e6)} MB" if row["disk_bytes"] else ""
    saved = f"{figure(row['saved_seconds'])} s an epoch ({span(row['saved_seconds_low'], row['saved_seconds_high'])})"
    return (
        f"converting for {name} pays after {_epochs(row['epochs'])} (95% interval {row['epochs_low']:,} to "
        f"{row['epochs_high']:,}): it costs {figure(row['cost_seconds'])} s{disk} once, and saves {saved} "
        f"against reading in place{'; ' if row['note'] else ''}{row['note']}."
    )


def _epochs(count: int) -> str:
    return f"{count:,} epoch{'s' * (count != 1)}"


# Which setting matters most.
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
