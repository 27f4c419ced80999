"""Numbers, metrics and lists as a reader sees them."""

import math

from benchlib.core.stats import FEWEST_FOR_VERDICT
from benchlib.report.findings import Findings

_RELATIONS = {
    "faster": "faster than",
    "slower": "slower than",
    "equivalent": "equivalent to",
    "inconclusive": "not clearly different from",
}
_METRIC_WORDS = {
    "samples_per_s": "samples/s",
    "seconds_to_quality": "seconds to quality",
    "latency_ms": "ms of latency",
    "seconds_per_batch": "seconds per batch",
    "tflops": "TFLOP/s",
}
_QUANTITIES = {"seconds_to_quality": "time to quality", "latency_ms": "latency", "seconds_per_batch": "time"}
_MOST_LISTED = 3


def figure(value: float | str | None, digits: int = 3) -> str:
    """So many significant digits, or all those before the point."""
    if value is None or value == "":
        return ""
    number = float(value)
    if not 1e-4 <= abs(number) < 1e15:
        return f"{number:.{digits}g}"
    magnitude = math.floor(math.log10(abs(float(f"{number:.{digits}g}"))))  # 99.99 rounds up to 100
    return f"{number:,.{max(0, digits - 1 - magnitude)}f}"


def span(low: float | str | None, high: float | str | None) -> str:
    digits = next((digits for digits in (3, 4, 5) if figure(low, digits) != figure(high, digits)), 3)
    return f"{figure(low, digits)} to {figure(high, digits)}" if figure(low) else ""


def interval(low: float | str | None, high: float | str | None) -> str:
    """To follow a figure."""
    return f" (95% interval {span(low, high)})" if figure(low) else ""


def relation(verdict: str, trials: int) -> str:
    """Without enough trials to test it, even a large difference is `inconclusive`."""
    is_untested = verdict == "inconclusive" and trials < FEWEST_FOR_VERDICT
    return "measured too few times for a verdict against" if is_untested else _RELATIONS[verdict]


def unit(findings: Findings) -> str:
    return _METRIC_WORDS.get(findings.metric, findings.metric)


def quantity(findings: Findings) -> str:
    """What a ratio is of."""
    return _QUANTITIES.get(findings.metric) or unit(findings)


def listed(items: list[str], between: str = ", ") -> str:
    between = "; " if any("," in each for each in items) else between
    shown = items if len(items) <= _MOST_LISTED + 1 else [*items[:_MOST_LISTED], f"{len(items) - _MOST_LISTED} more"]
    return " and ".join(filter(None, [between.join(shown[:-1]), *shown[-1:]]))
