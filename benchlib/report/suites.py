"""A suite's answer, which lists the benchmarks that changed and counts the rest."""

import math
from collections import Counter
from collections.abc import Iterator
from copy import copy
from functools import lru_cache
from typing import NamedTuple

from benchlib.core.settings import caption, without
from benchlib.core.suites import BENCHMARK, EDITED, GONE, NEW, UNLIKE
from benchlib.core.tasks import FAILED
from benchlib.core.traits import CALL_SCALES
from benchlib.report.findings import Findings, Result, named
from benchlib.report.wording import figure, interval, listed, ratio_words, sentence, span
from benchlib.results.gates import PLAIN_VERDICTS

_FAILED, _SKIPPED, _UNDECIDED, _BOUNDED, _MEASURED = "failed", "skipped", "undecided", "within the bound", "measured"
_CHANGES = ("slower", "faster")
RESTS_ON_TRIALS = (*_CHANGES, _UNDECIDED)
_UNREMARKABLE = (_BOUNDED, "equivalent", _MEASURED)
_GRAVEST_FIRST = ("slower", _FAILED, "faster", _UNDECIDED, EDITED, NEW, GONE, _SKIPPED, *_UNREMARKABLE)
_TIME, _MEMORY = "seconds_per_call", "peak_memory_bytes"
_MOST_SENTENCES, _MOST_CHARTED = 8, 40


class Line(NamedTuple):
    """A benchmark of one rival. Without a comparison, each configuration has one."""

    result: Result
    baseline: Result | None
    standing: str

    @property
    def is_remarkable(self) -> bool:
        return self.standing not in _UNREMARKABLE

    @property
    def is_timed(self) -> bool:
        return any(side and side.typical(_TIME) for side in (self.result, self.baseline))

    @property
    def word(self) -> str:
        return self.standing if self.is_timed else PLAIN_VERDICTS.get(self.standing, self.standing)


@lru_cache(maxsize=1)
def lines(findings: Findings) -> list[Line]:
    """The gravest come first, and of those the largest change."""

    def rank(line: Line) -> tuple[int, float]:
        ratio = line.result.row.ratio
        return _GRAVEST_FIRST.index(line.standing), -abs(math.log(ratio.value)) if ratio else 0

    pairs = ((result, findings.baselines.get(result.group_name)) for result in findings.results)
    return sorted((Line(*pair, _standing(findings, *pair)) for pair in pairs if pair[0] is not pair[1]), key=rank)


def _standing(findings: Findings, result: Result, baseline: Result | None) -> str:
    row = result.row
    if any(trial.status in FAILED for side in (result, baseline) if side for trial in side.trials):
        return _FAILED
    if unlike := unlike_of(result):
        return unlike
    if not row.value or (baseline and not baseline.row.value):
        return _SKIPPED
    if not baseline:
        return _MEASURED
    if (verdict := row.verdict_without_outliers or row.verdict) in (*_CHANGES, "equivalent"):
        return str(verdict)
    return _BOUNDED if row.judged and not _feared(findings) & set(row.not_ruled_out) else _UNDECIDED


def unlike_of(result: Result) -> str | None:
    return next((word for word, note in UNLIKE.items() if note in result.row.notes), None)


def _feared(findings: Findings) -> set[str]:
    return set(_CHANGES) & set(findings.comparison.fail_if if findings.comparison else ()) or set(_CHANGES)


def opening(findings: Findings) -> list[str]:
    manifest, counts = findings.manifest, Counter(line.standing for line in lines(findings))
    whole, fail_if = _whole(findings), findings.comparison.fail_if if findings.comparison else []
    words = Counter(line.word for line in lines(findings) if line.standing in _CHANGES)
    changes = listed([f"{count} got {word}" for word, count in words.items()])
    if not findings.comparison:
        return [f"{counts[_MEASURED]:,} of {whole} gave a value. For verdicts, add `compare` to the spec."]
    if not findings.is_gate:
        return [f"Of {whole}, {changes or 'none was shown to have changed'}."]
    if manifest.gate and any(counts[change] for change in _CHANGES if change in fail_if):
        return [f"The gate tripped: of {whole}, {changes}."]
    if counts[_FAILED]:
        return [f"The gate fails, since {counts[_FAILED]:,} of {whole} failed."]
    if manifest.gate or manifest.gate_undecided:
        return [sentence(manifest.gate or manifest.gate_undecided or "")]
    unjudged = sum(counts[standing] for standing in (*UNLIKE, _SKIPPED))
    passed = f"The gate passed, but could not judge {unjudged:,} of {whole}." if unjudged else "The gate passed."
    return [passed + " Read the warnings before you rely on that." * bool(findings.warnings)]


def _whole(findings: Findings) -> str:
    count = len(lines(findings))
    is_each_once = count == len({line.result.labels[BENCHMARK] for line in lines(findings)})
    return f"{count:,} {'benchmark' if is_each_once else 'case'}{'s' * (count != 1)}"


def explanation(findings: Findings) -> Iterator[str]:
    found = lines(findings)
    for change in _CHANGES:
        changed = [line for line in found if line.standing == change]
        yield from (f"{_name(findings, line)} is {_change(line)}." for line in changed[:_MOST_SENTENCES])
        if rest := changed[_MOST_SENTENCES:]:
            yield f"{len(rest):,} more got {change}, by less."
    for standing in (_FAILED, _UNDECIDED, EDITED, NEW, GONE, _SKIPPED):
        if names := [_name(findings, line) for line in found if line.standing == standing]:
            unjudged = ", and so not judged" * (standing in UNLIKE)
            yield f"{standing.capitalize()}{unjudged}: {listed(names)}."
    if comparison := findings.comparison:
        counts, bound = (
            Counter(line.standing for line in found),
            comparison.judged(*findings.manifest.headline)[0].bound,
        )
        rest_of = {
            "equivalent": f"the same within ±{100 * comparison.tolerance:g}%",
            _BOUNDED: f"less than {100 * bound:g}% {' or '.join(sorted(_feared(findings), reverse=True))}, if at all",
        }
        said = [
            f"{count:,} {'is' if count == 1 else 'are'} {rest_of[key]}" for key in rest_of if (count := counts[key])
        ]
        others = "Of the others" if any(line.is_remarkable for line in found) else f"Of {_whole(findings)}"
        yield from [f"{others}, {', and '.join(said)}."] if said else []


def _change(line: Line) -> str:
    row = line.result.row
    if row.verdict_without_outliers:
        return f"{line.word} once the trials that stand apart are left out"
    return ratio_words(row.ratio, row.verdict, "lower" if line.is_timed else None) if row.ratio else line.word


def other_axes(findings: Findings) -> list[str]:
    """Besides the benchmark. The compared axis says nothing where it has only one rival."""
    compared = findings.comparison.axis if findings.comparison else None
    is_told = {axis: len(levels) > 1 + (axis == compared) for axis, levels in findings.levels.items()}
    return [axis for axis in without(is_told, BENCHMARK) if is_told[axis]]


def _name(findings: Findings, line: Line) -> str:
    labels = line.result.labels
    others = caption({axis: labels[axis] for axis in other_axes(findings)})
    return named({BENCHMARK: labels[BENCHMARK]}) + f" with {others}" * bool(others)


def table(findings: Findings, shown: list[Line]) -> tuple[list[str], list[list[str]], list[bool]]:
    """The headings, the rows, and whether each column holds numbers. Each row has the unit that suits it."""
    axes = [BENCHMARK, *other_axes(findings)]
    figures = ["baseline", "compared", "ratio", "95% interval"] if findings.comparison else ["typical", "95% interval"]
    rows = []
    for line in shown:
        row, (unit, size) = line.result.row, _unit(findings, line)
        sides = (side and side.row.value for side in (line.baseline, line.result))
        before, after = (f"{figure(side.value * size)} {unit}".rstrip() if side else "" for side in sides)
        if findings.comparison:
            cells = [before, after, figure(row.ratio), interval(row.ratio)]
        else:
            cells = [after, span(*(end and end * size for end in row.value[1:])) if row.value else ""]
        rows.append([*(line.result.labels[axis] for axis in axes), str(row.n), *cells, line.word])
    is_number = [*[False] * len(axes), *[True] * (len(figures) + 1), False]
    return [*axes, "n", *figures, "outcome"], rows, is_number


def _unit(findings: Findings, line: Line) -> tuple[str, float]:
    """Its name, and the factor that brings a row's value to it."""
    sides = [side for side in (line.baseline, line.result) if side and side.row.value]
    if not line.is_timed:
        return ("MB", 1e-6) if any(side.typical(_MEMORY) for side in sides) else ("", 1)
    least = min(side.value for side in sides) * findings.scale
    name, size = next((scale for scale in reversed(CALL_SCALES) if scale[1] <= least), CALL_SCALES[0])
    return name.split()[0], findings.scale / size


def remarkable(findings: Findings) -> list[Line]:
    """What a short table holds. Without a comparison the values are the answer."""
    return [line for line in lines(findings) if line.is_remarkable or not findings.comparison]


def charted(findings: Findings) -> Findings:
    """With no more benchmarks than a chart can show, the gravest first."""
    fewer, shown = copy(findings), [line for line in lines(findings) if line.result.row.value][:_MOST_CHARTED]
    _ = fewer.levels  # those of the whole suite
    fewer.results = list({side.key: side for line in shown for side in (line.baseline, line.result) if side}.values())
    return fewer
