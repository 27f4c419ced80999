"""speedups.csv: does a combination of changes gain the product of what each gains alone?"""

import math
from collections.abc import Iterator
from typing import Any

from benchlib.core import stats
from benchlib.core.comparisons import Comparison
from benchlib.core.settings import caption, digest
from benchlib.results.csv_files import ExtraTables
from benchlib.results.measured import Measured
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store

# These change the task, not the way of doing it.
_NO_OPTIMISATIONS = ("dataset", "validation", "holdout", "quality", "seed")
_FIGURES = [f"{name}{end}" for name in ("measured", "product", "ratio") for end in ("", "_low", "_high")]


def speedups(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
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
    for column, side in (("changes", combined), ("from", plain)):
        row[column] = caption({axis: side.labels[axis] for axis in changed})
    involved = [plain, combined, *singles]
    if missed := [caption(case.labels) for case in involved if case.misses]:
        return row | {"n": 0, "note": f"{missed[0]} missed the target"}
    # Runs of one repeat share their seed, and follow one another in time.
    base, both, *alone = ({repeat: value for (repeat, _), value in case.values(metric).items()} for case in involved)
    if not (repeats := sorted(set(base).intersection(both, *alone))):
        return row | {"n": 0, "note": "no repeat has a valid trial of each configuration"}
    measured = [base[repeat] / both[repeat] for repeat in repeats]
    product = [math.prod(base[repeat] / single[repeat] for single in alone) for repeat in repeats]
    figures = [*stats.typical(measured, alpha), *stats.typical(product, alpha)]
    figures += stats.paired_ratio(measured, product, alpha)
    return row | {"n": len(repeats)} | dict(zip(_FIGURES, figures, strict=True))
