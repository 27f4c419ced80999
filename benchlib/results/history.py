"""history.csv and bisect.csv: the line of a history, and the verdicts of fresh rounds on what was suspected."""

import math
from collections.abc import Iterator
from itertools import pairwise
from typing import Any

from benchlib.core import stats
from benchlib.core.settings import BISECT_PARTS, COMMIT, HISTORY
from benchlib.core.stats import Estimate
from benchlib.core.suites import UNLIKE
from benchlib.results.changed_files import unread_difference, why_unseen
from benchlib.results.csv_files import ExtraTables
from benchlib.results.measured import Measured
from benchlib.results.suites import why_unlike
from benchlib.results.verdicts import ratio_between
from benchlib.results.warnings import outlier_warnings
from benchlib.store.manifests import Route, TableOrder
from benchlib.store.paths import Store

_JUDGED = ("rounds", "ratio", "ratio_low", "ratio_high", "verdict", "note")
_HISTORY = ("commit", "subject", "place", "value", "low", "high", "against", *_JUDGED)
_BISECT = ("part", "against", "commit", "subject", "commits", *_JUDGED)


def history_table(order: TableOrder, measured: list[Measured], store: Store) -> ExtraTables:
    if route := order.route:
        by_key = {point.key: point for point in measured}
        if route.command == HISTORY:
            yield route.command, _HISTORY, _history(order, route, by_key)
        else:
            yield route.command, _BISECT, _bisection(order, route, [by_key[key] for key in route.confirmations[0]])


def blind_spot(route: Route, measured: list[Measured]) -> str | None:
    """Commits that all ran the same code would give a flat line that looks right."""
    by_key = {point.key: point for point in measured}
    groups = [*route.stretches, *route.confirmations]
    causes = (why_unseen(by_key[key], by_key[first]) for first, *later in groups for key in reversed(later))
    return next((f"the trials could not see the change: {cause}" for cause in causes if cause), None)


def unread_change(route: Route, measured: list[Measured]) -> str | None:
    """It is no fault, since the change may have nothing to do with the benchmark. But it shows nothing either."""
    by_key, groups = {side.key: side for side in measured}, route.stretches or route.confirmations
    pairs = [(by_key[key], by_key[first]) for first, *later in groups for key in later]
    notes = [unread_difference(*pair) for pair in pairs]
    return notes[-1] if notes and all(notes) else None


def _history(order: TableOrder, route: Route, by_key: dict[str, Measured]) -> Iterator[dict[str, Any]]:
    line = _line([[by_key[key] for key in keys] for keys in route.stretches], order.headline.name)
    pairs = [(by_key[old], by_key[new]) for keys in route.confirmations for old, new in pairwise(keys)]
    tested = {new.commit[COMMIT]: _judged(order, route, old, new, len(pairs)) for old, new in pairs}
    for stop in route.stops:
        level = line[stop.commit]._asdict() if stop.commit in line else {}
        note = stop.gap or ("" if level else "it has no measured neighbour")
        yield vars(stop) | level | {"note": note} | tested.get(stop.commit, {})


def _line(stretches: list[list[Measured]], metric: str) -> dict[str, Estimate]:
    """A later survey ran on another day. It is scaled to meet the line at its first commit, and takes on its error."""
    line: dict[str, Estimate] = {}
    for link, *others in stretches:
        if (start := line.get(link.commit[COMMIT])) is None:
            line |= {point.commit[COMMIT]: stats.typical(_values(point, metric)) for point in (link, *others)}
            continue
        for point in (point for point in others if _is_measured(point, metric) and _is_measured(link, metric)):
            ratio = ratio_between(point, link, metric, stats.ALPHA)[0]
            value = start.value * ratio.value
            margin = math.exp(math.hypot(*(math.log((one.high or one.value) / one.value) for one in (start, ratio))))
            line[point.commit[COMMIT]] = Estimate(value, value / margin, value * margin)
    return line


def _bisection(order: TableOrder, route: Route, fresh: list[Measured]) -> Iterator[dict[str, Any]]:
    ends = [(fresh[0], fresh[-1]), *(pairwise(fresh) if fresh[2:] else [])]
    parts = {part: (old, new) for part, (old, new) in zip(BISECT_PARTS, ends, strict=False) if old is not new}
    stops, comparisons = {stop.commit: stop for stop in route.stops}, len({(a.key, b.key) for a, b in parts.values()})
    for part, (old, new) in parts.items():
        start, end = (stops[point.commit[COMMIT]] for point in (old, new))
        judged = _judged(order, route, old, new, comparisons)
        yield vars(end) | {"part": part, "commits": end.place - start.place} | judged


def _judged(order: TableOrder, route: Route, old: Measured, new: Measured, comparisons: int) -> dict[str, Any]:
    metric, better = order.headline
    row: dict[str, Any] = {
        "against": old.commit[COMMIT],
        "rounds": min(len(point.values(metric)) for point in (old, new)),
    }
    if unlike := why_unlike(new, old):
        return row | {"note": UNLIKE[unlike]}
    if not (_is_measured(old, metric) and _is_measured(new, metric)):
        return row | {"note": f"a verdict needs {stats.FEWEST_FOR_VERDICT} valid trials on both sides, all on target"}
    ratio, notes = ratio_between(new, old, metric, stats.ALPHA / comparisons)
    notes += [*outlier_warnings(new, metric), *(f"before it {warning}" for warning in outlier_warnings(old, metric))]
    row |= dict(zip(("ratio", "ratio_low", "ratio_high"), ratio, strict=True))
    return row | {"verdict": stats.verdict(ratio, better, route.tolerance), "note": "; ".join(notes)}


def _values(measured: Measured, metric: str) -> list[float]:
    return list(measured.values(metric).values())


def _is_measured(measured: Measured, metric: str) -> bool:
    values = _values(measured, metric)
    return len(values) >= stats.FEWEST_FOR_VERDICT and min(values) > 0 and not measured.misses
