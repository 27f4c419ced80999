"""Numbers, ratios, metrics and lists as a reader sees them."""

import math
import re
from datetime import UTC, datetime
from functools import cache

from benchlib.components import registry
from benchlib.core.settling import SLOWING
from benchlib.core.stats import Estimate
from benchlib.core.traits import Column, Traits
from benchlib.kinds import traits_of
from benchlib.report.findings import Findings, Result
from benchlib.results.gates import PLAIN_VERDICTS
from benchlib.results.verdicts import Row

_TIME = re.compile(r"(\w+_)?(?<!per_)(seconds|ms)")
# The quantities that can be called faster or slower.
_SPEED = re.compile(r"\b(time|latency|throughput|rate)\b|(^|_)per_(s|sec|second|ms|minute)$")
_FAILURE_WORDS = {
    "error": "crashed",
    "oom": "ran out of memory",
    "timeout": "timed out",
    "invalid": "failed a check",
    "unsupported": "was unsupported",
}
_WITHOUT_RATIO = {
    "faster": "is faster than",
    "slower": "is slower than",
    "equivalent": "is the same as",
    "inconclusive": "cannot be told from",
    None: "could not be compared with",
}
# From this ratio on, a percentage is harder to picture than a factor.
_LEAST_AS_FACTOR = 2
# A wider interval is too lopsided to be given as ±.
_WIDEST_WITHIN = 0.1
_MOST_LISTED, _MOST_TRIPS = 3, 8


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


def claim(rival: str, baseline: str, ratio: Estimate | None, verdict: str | None, better: str | None, what: str) -> str:
    """A comparison as a clause. `better` is as for `ratio_words`, and `what` names a metric that is no speed."""
    against = baseline if better else f"{baseline} in {what}"
    if verdict in PLAIN_VERDICTS and not better:
        said = f"is {PLAIN_VERDICTS[verdict]} than {against}" + (
            f", {ratio_words(ratio, verdict, None)}" if ratio else ""
        )
    elif ratio:
        said = f"is {ratio_words(ratio, verdict, better, against)}"
    else:
        said = f"{_WITHOUT_RATIO[verdict]} {against}"
    return "undecided: " * (verdict == "inconclusive") + f"{rival} {said}"


def tripped(causes: list[str]) -> list[str]:
    """A sentence for each cause of a gate's failure."""
    said = [f"{'It also' if place else 'The gate'} tripped: {cause}." for place, cause in enumerate(causes)]
    more = len(said) - _MOST_TRIPS
    return said[:_MOST_TRIPS] + [f"{more} more in the table tripped it too."] * (more > 0)


def ratio_words(ratio: Estimate, verdict: str | None, better: str | None, against: str = "") -> str:
    """A ratio with its interval: "18× as fast as old (12× to 27×)", "12% slower (9% to 15%)", "within ±3%".

    `better` is "lower" for a time, "higher" for a rate, and None for a metric that is no speed. Intervals are rounded
    outwards, so that the words never claim more than the numbers.
    """
    value, low, high = ratio
    than = f" than {against}" * bool(against)
    if not (low and high):
        return f"about {size(value, better, against)} (no interval)"
    reach = max(high, 1 / low) - 1
    if verdict == "equivalent":
        return f"the same{f' as {against}' * bool(against)} within ±{percent_up(reach)}"
    if verdict in ("faster", "slower") and not low <= 1 <= high:
        return size(value, better, against, (low, high))
    if low <= 1 <= high and reach <= _WIDEST_WITHIN:
        return f"within ±{percent_up(reach)}{f' of {against}' * bool(against)}"
    if low == high:
        return size(value, better, against)
    ends = []
    for end, outwards in ((low, low < 1), (high, high >= 1)):
        number, sign, way = _scaled(end, end, better)
        ends.append((_end(number, int(number < 10), outwards).removesuffix(".0") + sign, way))
    (first, first_way), (last, last_way) = ends[::-1] if high < 1 else ends
    link = f" as {against}" * bool(against) if last_way.startswith("as ") else than
    return f"between {first}{f' {first_way}' * (first_way != last_way)} and {last} {last_way}{link}"


def against_baseline(findings: Findings, row: Row, against: str = "") -> str:
    """The words for a row's ratio, which it must have."""
    assert row.ratio
    return ratio_words(row.ratio, row.verdict, pace(findings) if row.metric == findings.metric else None, against)


def pace(findings: Findings) -> str | None:
    """Which way the headline metric is faster. None if it is no speed."""
    return findings.better if is_speed(quantity(findings)) else None


def is_speed(what: str) -> bool:
    return bool(_SPEED.search(what))


def percent_up(fraction: float) -> str:
    return f"{_rounded(100 * fraction, 1, is_up=True):g}%" if fraction < 10 else "over 1,000%"


def size(ratio: float, better: str | None, against: str = "", ends: tuple[float, float] | None = None) -> str:
    """Such as "12% slower". The ends lie on the ratio's side of 1. They get enough digits to show their gap."""
    number, sign, way = _scaled(ratio, ratio, better)
    near, far = sorted(_scaled(end, ratio, better)[0] for end in ends or (ratio, ratio))
    digits = int(number < 10) if sign == "×" or not ends else 0
    digits += 0 < far - near < 2 * 10**-digits and number < 100
    link = f" {'as' if way.startswith('as ') else 'than'} {against}" * bool(against)
    said = f"{figure(number) if number >= 1e15 else f'{number:,.{digits}f}'}{sign} {way}{link}"
    if not ends or near == far:
        return said
    # The near end must not be rounded down to no difference at all.
    small = (near < 10) + (near < 1.1) if sign == "×" else int(near < 1)
    bounds = [_end(near, max(digits, small), is_up=False), _end(far, digits, is_up=True)]
    return f"{said} ({bounds[0]}{sign} to {bounds[1]}{sign})"


def _end(number: float, digits: int, is_up: bool) -> str:
    return f"{_rounded(number, digits, is_up):,.{digits}f}" if number < 1e15 else f"{number:.3g}"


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


def unit(findings: Findings) -> str:
    return findings.unit or _borrowed_words(findings.metric).unit or findings.metric


def quantity(findings: Findings) -> str:
    """What a ratio is of."""
    return findings.traits.quantity or quantity_of(findings.metric)


def quantity_of(metric: str) -> str:
    return _borrowed_words(metric).quantity or ("time" if _TIME.fullmatch(metric) else metric)


@cache
def _borrowed_words(metric: str) -> Traits:
    """A command that prints a kind's headline metric gets that kind's words for it."""
    # Looking imports every kind, which a race of commands need not wait for.
    kinds = () if metric == "seconds" else registry.builtin("kinds")
    return next((traits_of(name) for name in kinds if registry.kind(name).headline.name == metric), Traits())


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
    """The time of the trials behind its figures. Stored ones are older than the report, and than a retried crash."""
    trials = [trial for result in findings.results for trial in result.counted]
    trials = trials or [trial for result in findings.results for trial in result.trials]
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
