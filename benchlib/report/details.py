"""Sentences that only some specs get: on tuning, scaling, conversions, bottlenecks, influences and profiles."""

import math
import shlex
import sys
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import groupby
from operator import itemgetter
from statistics import fmean, variance
from typing import Any, NamedTuple

from benchlib.components.interpreters import canonical
from benchlib.components.packages import name_of
from benchlib.core.settings import PACKAGES, caption, without
from benchlib.core.stats import ALPHA, Estimate, special
from benchlib.report.findings import Findings, Pair, Result, named, pair
from benchlib.report.wording import claim, figure, given, listed, pace, quantity, sentence, span
from benchlib.results.payback import PAYS
from benchlib.results.verdicts import UNPAIRED
from benchlib.spec.model import CARRIED, DEFAULT, TUNED, TUNING
from benchlib.store.paths import Store

# Beyond so many, the answer points to the table.
_MOST_GAINS, _MOST_SCALED, _MOST_SETTINGS, _MOST_PAYING = 8, 4, 4, 3
_FIRST_TURNS = 5
_NOT_PAYING = {"never": "converting never pays for", "inconclusive": "it is inconclusive whether converting pays for"}
# One axis matters most if the logarithm of its factor is this many times that of the next.
_CLEAR_LEAD = 1.25
_LARGEST_LOG = math.log(sys.float_info.max)
_PARTS = {
    "compute": "compute_seconds",
    "preparation stall": "preparation_stall_seconds",
    "fetch stall": "fetch_stall_seconds",
}
# MLPerf Storage's bar for a loader that keeps up.
_BUSY_ENOUGH = 0.9
_CORES_FULL = 0.85


def gains(findings: Findings, told: set[Pair]) -> Iterator[str]:
    """What tuning gained, in rounds that had no part in the choice."""
    if not (tuning := findings.manifest.tuning):
        return
    rows = findings.extra_tables["tuning"]
    for row in rows[:_MOST_GAINS]:
        result = findings.by_key[row["configuration"]]
        other = next(rival for rival in findings.results if rival.labels == result.labels | {TUNING: row["against"]})
        if pair(findings.metric, result.key, other.key) not in told:
            yield given(caption(without(result.labels, TUNING)), f"{_gain(findings, row, result, other)}.")
    if rows[_MOST_GAINS:]:
        yield f"tuning.csv has {len(rows) - _MOST_GAINS} more of these."
    tried = [caption(earlier.labels) for earlier, _ in findings.earlier if earlier.stage == "search"]
    yield (
        f"The search took {len(tried):,} trials, of {len(set(tried)):,} of the {tuning['cells']:,} configurations. "
        "All figures come from fresh rounds after it."
    )


def turns(findings: Findings) -> Iterator[str]:
    """A conversation's figure in its first turns and its last."""
    for column in findings.traits.by_turn[:1]:
        talks = [(result, its) for result in findings.results if (its := result.by_turn(column))]
        for result, its in talks[:_MOST_GAINS]:
            shown = sorted({*list(its)[:_FIRST_TURNS], max(its)})
            first, *later = (figure(result.typical(its[turn].metric)) for turn in shown)
            values = [f"{first} {column.heading}", *later]
            clauses = [f"{value} in turn {turn}" for value, turn in zip(values, shown, strict=True)]
            said = " and ".join(filter(None, [", ".join(clauses[:-1]), clauses[-1]]))
            yield given(findings.caption(result.labels), f"it typically takes {said}.")
        if talks[_MOST_GAINS:]:
            yield f"summary.csv has the turns of {len(talks) - _MOST_GAINS} more configurations."


def _gain(findings: Findings, row: dict[str, Any], result: Result, other: Result) -> str:
    carry = (findings.manifest.tuning or {})["carry"]
    origin = f"the setting tuned on {carry}={findings.results[0].labels.get(carry)}"
    names = {DEFAULT: "the default", TUNED: "the tuned setting", CARRIED: origin}
    ours, theirs = (f"{names[side.labels[TUNING]]} [{caption(side.choice)}]" for side in (result, other))
    if result.choice == other.choice:
        return f"{ours} is {names[row['against']]} itself"
    ratio = Estimate(row["ratio"], row["ratio_low"], row["ratio_high"]) if row["ratio"] else None
    said = claim(ours, theirs, ratio, row["verdict"], pace(findings), quantity(findings))
    return said if ratio and row["verdict"] else f"{said}: {row['note']}"


def scaling(findings: Findings) -> list[str]:
    """How well a trial scales over nodes, and which rank is the slowest."""
    rows = findings.extra_tables["scaling"]
    said = [
        given(findings.caption(findings.by_key[row["configuration"]].labels), clause)
        for row in rows[-_MOST_SCALED:]
        for clause in _scaling_clauses(row, findings)
    ]
    return said + [f"scaling.csv has {len(rows) - _MOST_SCALED} more configurations."] * (len(rows) > _MOST_SCALED)


def _scaling_clauses(row: dict[str, Any], findings: Findings) -> Iterator[str]:
    if row["efficiency"]:
        against = findings.name_of(findings.by_key[row["against"]])
        efficiency = f"{figure(row['efficiency'])}{_interval(row, 'efficiency')}"
        when = ", which ran at another time" if UNPAIRED in (row["note"] or "") else ""
        yield f"the scaling efficiency is {efficiency} against {against}{when}."
    work = findings.traits.rank_work
    if (row["lag_low"] or 0) > 1:
        lag = f"{figure(row['lag'])} times as long as the others{_interval(row, 'lag')}"
        yield f"the slowest rank is {row['slowest_rank']}, on {row['slowest_host']}; its {work} takes {lag}."
    elif row["lag_low"]:
        yield f"no rank's {work} was shown to take longer than that of the others."


def _interval(row: dict[str, Any], name: str) -> str:
    return f" ({span(row[f'{name}_low'], row[f'{name}_high'])})" if row[f"{name}_low"] else ""


def shares(findings: Findings) -> list[str]:
    """On how many problems each operator is correct, and faster."""
    sentences, table = [], findings.extra_tables["shares"]
    for (operator, circumstances), (correct, faster, *by_factor) in groupby(
        table, itemgetter("operator", "circumstances")
    ):
        said = (
            f"`{operator}` is correct on {correct['count']} of {correct['problems']} problems "
            f"({correct['share']:.0%}), and correct and clearly faster on {faster['count']} ({faster['share']:.0%})"
        )
        factors = [f"{row['faster_than']:g}× on {row['count']}" for row in by_factor if row["count"]]
        said += f": by more than {listed(factors)}." if factors else "."
        undecided = f" Whether it is faster is undecided on {faster['undecided']}." if faster["undecided"] else ""
        sentences.append(given(circumstances, said + undecided))
    return sentences


def payback(findings: Findings) -> list[str]:
    """For each configuration that read the shards in place: the conversions that pay, and then the others."""
    by_rival = defaultdict(list)
    for row in findings.extra_tables["payback"]:
        by_rival[row["against"]].append(row)
    alone, said = by_rival.pop(None, []), []
    for key, rows in list(by_rival.items())[:_MOST_SETTINGS]:
        labels = findings.by_key[key].labels
        copies = [findings.by_key[row["configuration"]].labels for row in rows]
        shared = {axis: labels[axis] for axis in findings.varied if all(copy[axis] == labels[axis] for copy in copies)}
        names = [named({axis: copy[axis] for axis in findings.varied if axis not in shared}) for copy in copies]
        said += [given(caption(shared), clause) for clause in _payback_claims(list(zip(names, rows, strict=True)))]
    if len(by_rival) > _MOST_SETTINGS:
        said.append(f"payback.csv says whether converting pays in the other {len(by_rival) - _MOST_SETTINGS} settings.")
    if alone and not by_rival:
        said.append(f"Whether converting pays is unknown: {alone[0]['note']}.")
    return said


def _payback_claims(rows: list[tuple[str, dict[str, Any]]]) -> list[str]:
    paying = sorted((item for item in rows if item[1]["verdict"] == PAYS), key=lambda item: -item[1]["saved_seconds"])
    claims = [_pays(name, row) for name, row in paying[:_MOST_PAYING]]
    if rest := [f"{name} (after {_epochs(row['epochs'])})" for name, row in paying[_MOST_PAYING:]]:
        claims.append(f"converting also pays for {listed(rest)}.")
    alike = defaultdict(list)
    for name, row in rows:
        if row["verdict"] != PAYS:
            alike[row["verdict"], row["note"]].append(f"{name} (at a cost of {figure(row['cost_seconds'])} s)")
    return claims + [f"{_NOT_PAYING[verdict]} {listed(names)}: {note}." for (verdict, note), names in alike.items()]


def _pays(name: str, row: dict[str, Any]) -> str:
    disk = f" and {figure(row['disk_bytes'] / 1e6)} MB" if row["disk_bytes"] else ""
    saved = f"{figure(row['saved_seconds'])} s an epoch ({span(row['saved_seconds_low'], row['saved_seconds_high'])})"
    return (
        f"converting for {name} pays after {_epochs(row['epochs'])} ({row['epochs_low']:,} to "
        f"{row['epochs_high']:,}): it costs {figure(row['cost_seconds'])} s{disk} once, and saves {saved} "
        f"against reading in place{'; ' if row['note'] else ''}{row['note']}."
    )


def _epochs(count: int) -> str:
    return f"{count:,} epoch{'s' * (count != 1)}"


def interpreters(findings: Findings) -> list[str]:
    """A path does not say which versions were compared."""
    if "python" not in findings.varied:
        return []
    versions: dict[str, dict[str, str | None]] = defaultdict(dict)
    for result in findings.results:
        versions[result.labels["python"]] |= result.identity["libraries"]
    said = []
    for label, own in versions.items():
        shown = (name for name in own if name == "python" or any(own[name] != it.get(name) for it in versions.values()))
        found = [f"{name} {own[name]}" for name in sorted(shown, key=lambda name: name != "python") if own[name]]
        interpreter = named({"python": label}) if label else "benchlib's own interpreter"
        said += [f"{interpreter} has {listed(found)}."] if found else []
    return said


def packages(findings: Findings) -> list[str]:
    """A requirement need not say which version it brought."""
    written = {result.setting(PACKAGES) for result in findings.results}
    wanted = {canonical(name_of(requirement)) for text in written for requirement in shlex.split(text)}
    said = dict[str, None]()
    for result in (result for result in findings.results if wanted and result.counted):
        versions = {canonical(name): version for name, version in result.identity["libraries"].items()}
        found = [
            f"{name} {versions[name]}" if versions[name] else f"no {name}" for name in sorted(wanted & set(versions))
        ]
        labels = {axis: result.labels[axis] for axis in ("python", PACKAGES) if axis in findings.varied}
        said[sentence(f"{named(labels) or 'the trials'} ran with {listed(found)}")] = None
    return list(said)


def profile_files(findings: Findings) -> list[str]:
    tables = [name for name in ("profile", "similarity", "proposals") if findings.extra_tables[name]]
    if "profile" not in tables:
        return []
    files = listed([f"`{Store().csv_file(findings.name, name)}`" for name in tables])
    return [f"The profile is in {files}, and each trial's trace in `{Store().trace('').parent}/`."]


class Influence(NamedTuple):
    """The largest value over the smallest when only this axis changes: typical, least and most over the others."""

    axis: str
    factor: float
    least: float
    most: float
    is_beyond_noise: bool


def influences(findings: Findings) -> list[Influence]:
    """The strongest first."""
    if len(findings.varied) < 2 or findings.manifest.smoke or findings.manifest.tuning or findings.is_suite:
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


@dataclass
class Diagnosis:
    """Whether loading is the bottleneck, and what to change."""

    result: Result
    circumstances: str
    # Arithmetic means, so that they add up to the epoch.
    parts: dict[str, float]
    cores: int
    # The same with more workers was measured, and was no faster.
    workers_exhausted: bool

    @property
    def sentence(self) -> str:
        return given(self.circumstances, self._finding())

    def _finding(self) -> str:
        total = sum(self.parts.values())
        busy = self.parts.get("compute", 0) / total
        stall = max((part for part in self.parts if part != "compute"), key=self.parts.__getitem__)
        cause, share = stall.removesuffix(" stall"), self.parts[stall] / total
        if busy >= _BUSY_ENOUGH:
            return (
                f"the bottleneck is compute: the model is busy {busy:.0%} of the time, so no loader can gain "
                f"more than {1 / busy - 1:.0%}. Change the model or the device, not the loader.{self._untested}"
            )
        remedy = f"{self._remedy(cause)}{self._untested}"
        if busy > share:
            return f"compute takes the most, {busy:.0%} of an epoch, but {cause} stalls {share:.0%}. {remedy}"
        utilisation = f", and the model is busy {busy:.0%} of the time" if "compute" in self.parts else ""
        return f"the bottleneck is {cause}: it stalls {share:.0%} of an epoch{utilisation}. {remedy}"

    @property
    def _untested(self) -> str:
        cached = "preparation stall" in self.parts and "fetch stall" not in self.parts
        return " The data was cached; `cache: cold` times storage too." if cached else ""

    def _remedy(self, cause: str) -> str:
        first = _mean(self.result, "first_batch_seconds") or 0
        stalled = sum(seconds for part, seconds in self.parts.items() if part != "compute")
        if cause != "fetch" and _number(self.result, "workers") and first > stalled / 2:
            return "Most of it is the wait for the first batch, while workers start: measure more samples."
        if cause == "fetch":
            nearer = (
                "copy the data to a local disk" if self.result.metric("network_read_bytes") else "use a faster disk"
            )
            return f"Add workers so that reads overlap, use a format with large shards, or {nearer}."
        used = _mean(self.result, "cpu_cores") or 0
        if used >= _CORES_FULL * self.cores:
            return (
                f"All {self.cores} cores are busy: use a cheaper transform or decoder, smaller images, or more cores."
            )
        workers = _number(self.result, "workers") * max(_number(self.result, "ranks"), 1)
        if self.workers_exhausted or workers >= self.cores:
            why = "were no faster" if self.workers_exhausted else f"would outnumber the {self.cores} cores"
            return f"More workers {why}: use a cheaper transform or decoder, smaller images, or another loader."
        return f"Add workers, since only {used:.1f} of {self.cores} cores are busy, or use a cheaper transform."


def diagnoses(findings: Findings) -> list[Diagnosis]:
    if "stalls" not in findings.traits.charts or findings.manifest.smoke:
        return []
    found = []
    for result in findings.results:
        if (stall := _mean(result, "stall_seconds")) is not None:
            parts = {part: mean for part, name in _PARTS.items() if (mean := _mean(result, name)) is not None}
            unsplit = {} if "preparation stall" in parts else {"loading stall": stall}
            cores = findings.manifest.machines[0]["cores"]
            circumstances, is_exhausted = findings.caption(result.labels), _workers_exhausted(result, findings)
            found.append(Diagnosis(result, circumstances, parts | unsplit, cores, is_exhausted))
    return found


def _workers_exhausted(result: Result, findings: Findings) -> bool:
    workers = result.labels.get("workers", "")
    speeds = [
        other.value
        for other in findings.results
        if other.row.value
        and other.labels | {"workers": workers} == result.labels
        and _number(other, "workers") > _number(result, "workers")
    ]
    return bool(speeds) and max(speeds) <= result.value


def _number(result: Result, setting: str) -> int:
    """0 where it is unset."""
    text = result.setting(setting)
    return int(text) if text.isdigit() else 0


def _mean(result: Result, metric: str) -> float | None:
    values = [trial.metrics[metric] for trial in result.trials if trial.status == "ok" and metric in trial.metrics]
    return fmean(values) if values else None
