"""Numbers, metrics and lists as a reader sees them."""

import math
import re
from datetime import UTC, datetime

from benchlib.components import registry
from benchlib.core.settling import SLOWING
from benchlib.core.stats import FEWEST_FOR_VERDICT, Estimate
from benchlib.core.traits import Column, Traits
from benchlib.kinds import traits_of
from benchlib.report.findings import Findings, Result

_RELATIONS = {
    "faster": "faster than",
    "slower": "slower than",
    "equivalent": "equivalent to",
    "inconclusive": "not clearly different from",
}
# A command that prints a kind's headline metric gets that kind's words for it.
_HEADLINES = {registry.kind(name).headline.name: traits_of(name) for name in registry.builtin("kinds")}
_TIME = re.compile(r"(\w+_)?(?<!per_)(seconds|ms)")
_FAILURE_WORDS = {
    "error": "crashed",
    "oom": "ran out of memory",
    "timeout": "timed out",
    "invalid": "failed a check",
    "unsupported": "was unsupported",
}
# Beyond these ratios, a percentage is harder to picture than a factor.
_LEAST_AS_PERCENT, _MOST_AS_PERCENT = 0.1, 2
_MOST_LISTED = 3


def figure(value: float | Estimate | None, digits: int = 3) -> str:
    """So many significant digits, or all those before the point."""
    if value is None:
        return ""
    number = value.value if isinstance(value, Estimate) else value
    if not 1e-4 <= abs(number) < 1e15:
        return f"{number:.{digits}g}"
    magnitude = math.floor(math.log10(abs(float(f"{number:.{digits}g}"))))  # 99.99 rounds up to 100
    return f"{number:,.{max(0, digits - 1 - magnitude)}f}"


def span(low: float | None, high: float | None) -> str:
    digits = next((digits for digits in (3, 4, 5) if figure(low, digits) != figure(high, digits)), 3)
    return f"{figure(low, digits)} to {figure(high, digits)}" if figure(low) else ""


def interval(estimate: Estimate | None) -> str:
    return span(estimate.low, estimate.high) if estimate else ""


def cell(column: Column, result: Result) -> str:
    value = result.typical(column.metric)
    return "" if value is None else figure(value / column.unit)


def change(estimate: Estimate, what: str) -> str:
    """A ratio as people say it, such as "31% less time", with its interval."""
    ratio, low, high = estimate
    size, way = _step(ratio, what)
    said = f"{size} {way} {what}".strip() if way else f"the same {what}".strip()
    if what and way == "as high":
        said = f"{size} {'the' if ratio > 1 else 'of the'} {what}"
    return f"{said} (95% interval {changes(low, high, what)})" if low and high and low != high else said


def changes(least: float, most: float, what: str) -> str:
    """A range of ratios, such as "25% to 36% less" or "4% less to 9% more"."""
    ends = [_step(least, what), _step(most, what)]
    if ends[0] != ends[1] and ends[0][1] == ends[1][1]:
        (near, _), (far, way) = ends[::-1] if ends[0][1] in ("less", "lower") else ends
        return f"{near.removesuffix(' times')} to {far} {way}"
    return " to ".join(dict.fromkeys(f"{size} {way}".strip() for size, way in ends))


def _step(ratio: float, what: str) -> tuple[str, str]:
    """How far a ratio lies from 1, and which way."""
    down, up, times = ("less", "more", "as much") if what.split()[:1] == ["time"] else ("lower", "higher", "as high")
    if not _LEAST_AS_PERCENT <= ratio < _MOST_AS_PERCENT:
        return f"{figure(ratio)} times" if ratio > 1 else f"1/{figure(1 / ratio)}", times
    percent = round(100 * abs(ratio - 1), 2)
    return (f"{float(f'{percent:.2g}'):g}%", up if ratio > 1 else down) if percent else ("the same", "")


def relation(verdict: str, trials: int) -> str:
    """Without enough trials to test it, even a large difference is `inconclusive`."""
    is_untested = verdict == "inconclusive" and trials < FEWEST_FOR_VERDICT
    return "measured too few times for a verdict against" if is_untested else _RELATIONS[verdict]


def unit(findings: Findings) -> str:
    return findings.unit or _HEADLINES.get(findings.metric, findings.traits).unit or findings.metric


def quantity(findings: Findings) -> str:
    """What a ratio is of."""
    return findings.traits.quantity or quantity_of(findings.metric)


def quantity_of(metric: str) -> str:
    return _HEADLINES.get(metric, Traits()).quantity or ("time" if _TIME.fullmatch(metric) else metric)


def level(findings: Findings, result: Result) -> str:
    """Its value on the compared axis."""
    assert findings.comparison
    axis = findings.comparison.axis
    return result.labels[axis] if axis in ("loader", "dataset", "framework") else f"{axis}={result.labels[axis]}"


def fate(result: Result) -> str:
    """Why it lacks full, valid results."""
    if result.misses:
        return "missed the quality target"
    lost = [trial.status for trial in result.trials if trial.status != "ok"]
    if not lost:
        return "never settles" if SLOWING in result.row.notes else "has too few trials that can be compared"
    extent = f" in {len(lost)} of {len(result.trials)} trials" if len(lost) < len(result.trials) else ""
    return " or ".join(_FAILURE_WORDS.get(status, status) for status in dict.fromkeys(lost)) + extent


def when(findings: Findings) -> str:
    """The time of its trials, which for stored ones is not that of the report."""
    trials = (trial for result in findings.results for trial in result.trials)
    moments = [datetime.fromisoformat(trial.finished).astimezone(UTC) for trial in trials]
    first, last = min(moments), max(moments)
    if first.date() == last.date():
        return f"{last:%Y-%m-%d, %H:%M} UTC"
    return f"{first:%Y-%m-%d} to {last:%Y-%m-%d}"


def sentence(clause: str) -> str:
    return f"{clause[0].upper()}{clause[1:]}."


def given(circumstances: str, claim: str) -> str:
    """A claim that opens with the circumstances in which it holds, if there are any."""
    return f"With {circumstances}, {claim}" if circumstances else claim[0].upper() + claim[1:]


def listed(items: list[str], between: str = ", ") -> str:
    between = "; " if any("," in item for item in items) else between
    shown = items if len(items) <= _MOST_LISTED + 1 else [*items[:_MOST_LISTED], f"{len(items) - _MOST_LISTED} more"]
    return " and ".join(filter(None, [between.join(shown[:-1]), *shown[-1:]]))
