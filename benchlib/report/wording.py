"""Numbers, metrics and lists as a reader sees them."""

import math
import re
from datetime import UTC, datetime
from functools import cache

from benchlib.components import registry
from benchlib.core.settling import SLOWING
from benchlib.core.stats import FEWEST_FOR_VERDICT, Estimate
from benchlib.core.traits import Column, Traits
from benchlib.kinds import traits_of
from benchlib.report.findings import Findings, Result
from benchlib.results.verdicts import Row

_RELATIONS = {
    "faster": "faster than",
    "slower": "slower than",
    "equivalent": "equivalent to",
    "inconclusive": "not clearly different from",
}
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
# From this ratio on, a percentage is harder to picture than a factor.
_LEAST_AS_FACTOR = 2
# A wider interval is too lopsided to be given as ±.
_WIDEST_WITHIN = 0.1
_RATE = re.compile(r"(^|_)per_(s|sec|second|ms|minute)$")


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


def ratio_words(ratio: Estimate, verdict: str | None, better: str | None, against: str = "") -> str:
    """A ratio with its interval: "18× as fast as old (12× to 27×)", "12% slower (9% to 15%)", "within ±3%".

    `better` is "lower" for a time, "higher" for a rate, and None for a metric that is no speed. Intervals are rounded
    outwards, so that the words never claim more than the numbers.
    """
    value, low, high = ratio
    than = f" than {against}" * bool(against)
    if not (low and high):
        return f"about {_size(value, better, against)} (no interval)"
    reach = max(high, 1 / low) - 1
    if verdict == "equivalent":
        return f"the same{f' as {against}' * bool(against)} within ±{percent_up(reach)}"
    if verdict in ("faster", "slower") and not low <= 1 <= high:
        return _size(value, better, against, (low, high))
    if low <= 1 <= high and reach <= _WIDEST_WITHIN:
        return f"within ±{percent_up(reach)}{f' of {against}' * bool(against)}"
    ends = []
    for end, outwards in ((low, low < 1), (high, high >= 1)):
        number, sign, way = _scaled(end, end, better)
        digits = 0 if number >= 10 else 1
        ends.append((f"{_rounded(number, digits, outwards):,g}{sign}", way))
    (first, first_way), (last, last_way) = ends[::-1] if high < 1 else ends
    link = f" as {against}" * bool(against) if last_way.startswith("as ") else than
    return f"between {first}{f' {first_way}' * (first_way != last_way)} and {last} {last_way}{link}"


def against_baseline(findings: Findings, row: Row, against: str = "") -> str:
    """The words for a row's ratio, which it must have."""
    assert row.ratio
    return ratio_words(row.ratio, row.verdict, pace(findings) if row.metric == findings.metric else None, against)


def pace(findings: Findings) -> str | None:
    """Which way the headline metric is faster. None if it is no speed."""
    return findings.better if findings.traits.quantity else pace_of(findings.metric, findings.better)


@cache
def _headlines() -> dict[str, Traits]:
    """A command that prints a kind's headline metric gets that kind's words for it. This imports every kind."""
    return {registry.kind(name).headline.name: traits_of(name) for name in registry.builtin("kinds")}


def pace_of(metric: str, better: str) -> str | None:
    is_speed = _RATE.search(metric) if better == "higher" else _TIME.fullmatch(metric)
    return better if is_speed or _headlines().get(metric, Traits()).quantity else None


def percent_up(fraction: float) -> str:
    return f"{_rounded(100 * fraction, 1, is_up=True):g}%" if fraction < 10 else "over 1,000%"


def _size(ratio: float, better: str | None, against: str, ends: tuple[float, float] | None = None) -> str:
    """The ends lie on the ratio's side of 1. They get as many digits as it takes to show the interval's width."""
    number, sign, way = _scaled(ratio, ratio, better)
    near, far = sorted(_scaled(end, ratio, better)[0] for end in ends or (ratio, ratio))
    digits = int(number < 10) if sign == "×" or not ends else 0
    digits += 0 < far - near < 2 * 10**-digits and number < 100
    link = f" {'as' if way.startswith('as ') else 'than'} {against}" * bool(against)
    said = f"{figure(number) if number >= 1e15 else f'{number:,.{digits}f}'}{sign} {way}{link}"
    if not ends or near == far:
        return said
    bounds = (_rounded(near, digits, is_up=False), _rounded(far, digits, is_up=True))
    return f"{said} ({' to '.join(f'{end:,.{digits}f}{sign}' if end < 1e15 else f'{end:.3g}×' for end in bounds)})"


def _scaled(ratio: float, like: float, better: str | None) -> tuple[float, str, str]:
    """How far a ratio lies from 1, as a percentage or a factor, whichever suits `like`; and which way."""
    is_up = like >= 1
    factor = ratio if is_up else 1 / ratio
    if better:
        is_faster = is_up == (better == "higher")
        by_percent, by_factor = ("faster", "as fast") if is_faster else ("slower", "as slow")
    else:
        by_percent, by_factor = ("higher", "as high") if is_up else ("lower", "lower")
    if max(like, 1 / like) >= _LEAST_AS_FACTOR:
        return factor, "×", by_factor
    return 100 * (factor - 1 if better or is_up else 1 - ratio), "%", by_percent


def _rounded(number: float, digits: int, is_up: bool) -> float:
    scaled = round(number * 10**digits, 9)  # 1.1 - 1 is a little over 0.1
    return float((math.ceil if is_up else math.floor)(scaled) / 10**digits)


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
    return findings.unit or _headlines().get(findings.metric, findings.traits).unit or findings.metric


def quantity(findings: Findings) -> str:
    """What a ratio is of."""
    return findings.traits.quantity or quantity_of(findings.metric)


def quantity_of(metric: str) -> str:
    return _headlines().get(metric, Traits()).quantity or ("time" if _TIME.fullmatch(metric) else metric)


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
