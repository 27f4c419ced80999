"""shares.csv: on how many of a spec's problems each operator is correct, and correct and faster than some factor."""

from collections import defaultdict
from collections.abc import Iterator
from typing import Any

from benchlib.core import stats
from benchlib.core.settings import caption, digest, within
from benchlib.results.csv_files import ExtraTables
from benchlib.results.measured import Measured
from benchlib.results.summary import summarise
from benchlib.results.verdicts import Row
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store

_FACTORS = (1, 1.5, 2, 3)
_COLUMNS = ("operator", "circumstances", "faster_than", "problems", "count", "share", "undecided")


def shares(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    comparison = order.comparison
    if not comparison or comparison.axis != "operator" or order.smoke or order.tuning:
        return
    summary, by_rival = summarise(configurations, order.headline, comparison), defaultdict(list)
    rows = {row.configuration: row for row in summary.rows if row.metric == order.headline.name}
    for rival in (rival for rival in configurations if rival.labels["operator"] != comparison.baseline):
        others = caption({axis: text for axis, text in rival.group.items() if not within(axis, "kernel")})
        by_rival[rival.labels["operator"], others].append(rival)
    table = [
        {"operator": operator, "circumstances": others, "problems": len(rivals)} | counted
        for (operator, others), rivals in by_rival.items()
        if len({digest(rival.group) for rival in rivals}) > 1
        for counted in _counts(rivals, rows, order.headline.better, comparison.tolerance)
    ]
    if table:
        yield "shares", _COLUMNS, table


def _counts(rivals: list[Measured], rows: dict[str, Row], better: str, tolerance: float) -> Iterator[dict[str, Any]]:
    """The first row, with no factor, counts those that are correct."""
    valid = [rival for rival in rivals if len(rival.valid) == len(rival.records)]
    correct = [rows[rival.key] for rival in valid if "reference" in rival.gathered("checks")]
    unchecked = len(valid) - len(correct)
    yield {"count": len(correct), "share": len(correct) / len(rivals), "undecided": unchecked}
    for factor in _FACTORS:
        verdicts = [_verdict(row, factor, better, tolerance) for row in correct]
        count, undecided = verdicts.count("faster"), verdicts.count("inconclusive") + unchecked
        yield {"faster_than": factor, "count": count, "share": count / len(rivals), "undecided": undecided}


def _verdict(row: Row, factor: float, better: str, tolerance: float) -> str:
    """Against a baseline that is so many times as fast as it really is."""
    if not (row.judged and row.ratio):
        return "inconclusive"
    scale = 1 / factor if better == "higher" else factor
    value, low, high = row.ratio
    ratio = stats.Estimate(value * scale, low and low * scale, high and high * scale)
    verdict = stats.verdict(ratio, better, tolerance)
    # An interval that merely straddles the tolerance's lower end cannot hide a win.
    best = ratio.high if better == "higher" else ratio.low and 1 / ratio.low
    return "no faster" if verdict == "inconclusive" and best and best <= 1 + tolerance else verdict
