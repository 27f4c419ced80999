"""scaling.csv and speedups.csv: what more ranks, more nodes and combined changes bring."""

import math
from collections.abc import Iterator
from statistics import fmean
from typing import Any

from benchlib.core import stats
from benchlib.core.comparisons import Comparison
from benchlib.core.devices import RANK_SECONDS, node_count
from benchlib.core.settings import caption, digest, without
from benchlib.results.csv_files import ExtraTables, own_columns
from benchlib.results.measured import Measured
from benchlib.results.verdicts import ratio_between
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import read_series

# An all-reduce's bus bandwidth stays level where it scales perfectly. The other rate grows with the ranks.
_BUS, _RATE = "bus_gb_per_s", "samples_per_s"
_EFFICIENCY, _LAG = ([f"{name}{end}" for end in ("", "_low", "_high")] for name in ("efficiency", "lag"))
_COLUMNS = (*_EFFICIENCY, "slowest_rank", "slowest_host", *_LAG, "note", "configuration", "against")
# These change the task, not the way of doing it.
_NO_OPTIMISATIONS = ("dataset", "validation", "holdout", "quality", "seed")
_FIGURES = [f"{name}{end}" for name in ("measured", "product", "ratio") for end in ("", "_low", "_high")]


def scaling(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    """What more ranks and nodes bring, and which rank holds the others back."""
    valid = [measured for measured in configurations if measured.valid]
    if order.route or not any(_size(measured)[1] > 1 for measured in valid):
        return
    several = [measured for measured in valid if _size(measured)[0] > 1]
    axes, alpha = own_columns(valid[0].labels, set(_COLUMNS), "setting"), stats.ALPHA / len(several)
    rows = []
    for measured in several:
        labels, notes = {axes[axis]: text for axis, text in measured.labels.items()}, list[str]()
        figures = _efficiency(measured, valid, alpha, notes) | _slowest(measured, store, alpha, notes)
        rows.append(labels | figures | {"note": "; ".join(notes), "configuration": measured.key})
    yield "scaling", [*axes.values(), *_COLUMNS], rows


def _size(measured: Measured) -> tuple[int, int]:
    settings = measured.valid[0].settings
    return settings.get("ranks") or 1, node_count(settings)


def _efficiency(measured: Measured, valid: list[Measured], alpha: float, notes: list[str]) -> dict[str, Any]:
    """Its rate for each rank, as a share of that in the smallest configuration which is otherwise the same."""
    rest = without(measured.labels, "ranks", "nodes")
    smallest = min((other for other in valid if without(other.labels, "ranks", "nodes") == rest), key=_size)
    if smallest is measured:
        notes.append("no efficiency, since no configuration with fewer ranks or nodes has a valid trial")
        return {}
    metric, growth = (_BUS, 1) if measured.values(_BUS) else (_RATE, _size(measured)[0] / _size(smallest)[0])
    ratio, caveats = ratio_between(measured, smallest, metric, alpha)
    notes += caveats
    return {"against": smallest.key} | {
        name: part and part / growth for name, part in zip(_EFFICIENCY, ratio, strict=True)
    }


def _slowest(measured: Measured, store: Store, alpha: float, notes: list[str]) -> dict[str, Any]:
    """The lag is its time as a multiple of the others' mean. Some rank is always last, so all share the alpha."""
    trials = [read_series(store, record).get(RANK_SECONDS, [0]) for record in measured.valid]
    if min(map(min, trials)) <= 0:
        notes.append("no slowest rank, since no part of the work was timed for each rank alone")
        return {}
    ranks, nodes = _size(measured)
    lags = [[own[rank] / fmean(own[:rank] + own[rank + 1 :]) for own in trials] for rank in range(ranks)]
    rank = max(range(ranks), key=lambda rank: stats.typical(lags[rank]).value)
    lag = stats.typical(lags[rank], alpha / ranks, measured.is_sequential)
    hosts = dict.fromkeys(record.machine["host"].split("+")[rank * nodes // ranks] for record in measured.valid)
    return {"slowest_rank": rank, "slowest_host": ", ".join(hosts)} | dict(zip(_LAG, lag, strict=True))


def speedups(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    """Does a combination of changes gain the product of what each gains alone?"""
    crossings = list(_crossings(configurations, order.comparison))
    alpha = stats.ALPHA / max(len(crossings), 1)
    rows = (_row(*crossing, order.headline.name, alpha) for crossing in crossings)
    if not order.tuning:
        yield "speedups", ["changes", "from", "n", *_FIGURES, "note", "configuration"], rows


def _crossings(
    configurations: list[Measured], comparison: Comparison | None
) -> Iterator[tuple[Measured, Measured, list[Measured]]]:
    """Each configuration that differs from the plain one in several ways; that one; and those with a single change."""
    known = {digest(measured.labels): measured for measured in configurations}
    first = configurations[0].labels | ({comparison.axis: comparison.baseline} if comparison else {})
    for measured in configurations:
        plain = first | {axis: text for axis, text in measured.labels.items() if axis.startswith(_NO_OPTIMISATIONS)}
        singles = [digest(plain | {axis: text}) for axis, text in measured.labels.items() if text != plain[axis]]
        if singles[1:] and {digest(plain), *singles} <= known.keys():
            yield measured, known[digest(plain)], [known[key] for key in singles]


def _row(combined: Measured, plain: Measured, singles: list[Measured], metric: str, alpha: float) -> dict[str, Any]:
    changed = [axis for axis, text in combined.labels.items() if text != plain.labels[axis]]
    row: dict[str, Any] = {"configuration": combined.key, "note": ""}
    for column, case in (("changes", combined), ("from", plain)):
        row[column] = caption({axis: case.labels[axis] for axis in changed})
    involved = [plain, combined, *singles]
    if missed := [caption(case.labels) for case in involved if case.misses]:
        return row | {"n": 0, "note": f"{missed[0]} missed the target"}
    # Runs of one repeat share their seed, and follow one another in time.
    base, both, *alone = ({repeat: value for (repeat, _), value in case.values(metric).items()} for case in involved)
    if not (repeats := sorted(set(base).intersection(both, *alone))):
        return row | {"n": 0, "note": "no repeat has a valid trial of each configuration"}
    measured = [base[repeat] / both[repeat] for repeat in repeats]
    product = [math.prod(base[repeat] / single[repeat] for single in alone) for repeat in repeats]
    level = alpha, combined.is_sequential
    figures = [*stats.typical(measured, *level), *stats.typical(product, *level)]
    figures += stats.paired_ratio(measured, product, *level)
    return row | {"n": len(repeats)} | dict(zip(_FIGURES, figures, strict=True))
