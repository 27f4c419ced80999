"""payback.csv: after how many epochs does converting existing shards pay?"""

import math
from bisect import bisect_left
from collections.abc import Callable
from typing import Any

from benchlib.core import stats
from benchlib.core.settings import without
from benchlib.results.csv_files import ExtraTables, own_columns
from benchlib.results.measured import Measured, Values
from benchlib.results.verdicts import ratio_between, shared_rounds
from benchlib.spec.model import DEFAULT_TOLERANCE
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store

PAYS, NEVER, INCONCLUSIVE = "pays", "never", "inconclusive"
# Rivals may differ in these settings, and in their options, and still do the same work.
_METHODS = ("loader", "workers", "threads", "data_dir", "python")
_COSTS = ("source_read_seconds", "conversion_seconds", "upload_seconds")
_FIRST, _LATER = "first_epoch_seconds", "later_epoch_seconds"
_FIGURES = (f"{name}{end}" for name in ("saved_seconds", "epochs") for end in ("", "_low", "_high"))
_COLUMNS = ("verdict", "cost_seconds", "disk_bytes", *_FIGURES, "note", "configuration", "against")
_MOST_EPOCHS = 10**9


def payback(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    converted = [measured for measured in configurations if measured.values(_COSTS[0])]
    if order.smoke or order.route or not converted:
        return
    from benchlib.ml.contracts.converted import IN_PLACE  # the report of other kinds need not load `ml`

    in_place = [measured for measured in configurations if measured.valid and IN_PLACE in measured.valid[0].observed]
    pairs = [(measured, _rival_in_place(measured, in_place)) for measured in converted]
    alpha = stats.ALPHA / max(sum(bool(rival) for _, rival in pairs), 1)
    tolerance = order.comparison.tolerance if order.comparison else DEFAULT_TOLERANCE
    # `epochs` may be an axis too.
    axes = own_columns(converted[0].labels, set(_COLUMNS), "setting")
    rows = (
        {axes[axis]: text for axis, text in measured.labels.items()} | _row(measured, rival, alpha, tolerance)
        for measured, rival in pairs
    )
    yield "payback", [*axes.values(), *_COLUMNS], rows


def _rival_in_place(measured: Measured, in_place: list[Measured]) -> Measured | None:
    """Of those with the same work, the one with the most settings in common, and then the quickest."""
    methods = [axis for axis in measured.labels if axis.partition(".")[0] in _METHODS]

    def distance(other: Measured) -> tuple[int, float]:
        differing = (axis for axis in methods if other.labels[axis] != measured.labels[axis])
        seconds = stats.typical(list(other.values(_FIRST).values())).value
        return sum(not axis.startswith("loader") for axis in differing), seconds

    alike = (other for other in in_place if without(other.labels, *methods) == without(measured.labels, *methods))
    return min(alike, key=distance, default=None)


def _row(measured: Measured, rival: Measured | None, alpha: float, tolerance: float) -> dict[str, Any]:
    last = measured.valid[-1]
    cost = sum(last.metrics.get(name, 0) for name in _COSTS)
    row: dict[str, Any] = {
        "configuration": measured.key,
        "cost_seconds": cost,
        "disk_bytes": last.metrics.get("disk_bytes"),
    }
    if not rival:
        return row | {"note": "no valid trial read the shards in place; add the loader of their format"}
    row |= {"against": rival.key, "verdict": INCONCLUSIVE}
    if "count" in last.unchecked or "count" in rival.valid[-1].unchecked:
        return row | {"note": "no whole epoch was timed; remove `batches`"}
    if min(len(measured.valid), len(rival.valid)) < stats.FEWEST_FOR_VERDICT:
        return row | {"note": f"a verdict needs {stats.FEWEST_FOR_VERDICT} valid trials on both sides"}

    steady = _LATER if measured.values(_LATER) and rival.values(_LATER) else _FIRST
    ratio, notes = ratio_between(measured, rival, steady, alpha)
    is_paired = not notes and last.round == rival.valid[-1].round

    def gained(seconds: Callable[[Measured], Values]) -> stats.Estimate:
        ours, theirs = seconds(measured), seconds(rival)
        if is_paired and (shared := shared_rounds(ours, theirs, measured, rival)):
            return stats.mean([theirs[turn] - ours[turn] for turn in shared], alpha, measured.is_sequential)
        return stats.unpaired_difference(list(theirs.values()), list(ours.values()), alpha, measured.is_sequential)

    saved = gained(lambda case: case.values(steady))
    row |= dict(zip(("saved_seconds", "saved_seconds_low", "saved_seconds_high"), saved, strict=True))
    row |= _judged(
        stats.verdict(ratio, "lower", tolerance), lambda epochs: gained(lambda case: _run(case, steady, epochs)), cost
    )
    if steady == _FIRST:  # which may start workers, or fetch and unpack what later ones reuse
        notes.append("only a first epoch was timed, and later ones may differ; set `epochs: 2`")
    if "upload_seconds" in last.unmeasured:
        notes.append(f"the cost leaves out the upload, since {last.unmeasured['upload_seconds']}")
    return row | {"note": "; ".join(filter(None, [row.get("note"), *notes]))}


def _run(measured: Measured, steady: str, epochs: int) -> Values:
    """What each trial would have taken for so many epochs, with its start-up."""
    startup, first, later = map(measured.values, ("startup_seconds", _FIRST, steady))
    return {turn: startup[turn] + first[turn] + (epochs - 1) * later[turn] for turn in first}


def _judged(speed: str, gained: Callable[[int], stats.Estimate], cost: float) -> dict[str, Any]:
    """`gained` is the time that a run of so many epochs saves, and `speed` the verdict on one epoch's time.

    The interval runs from the first number of epochs whose gain may cover the cost to the first whose gain surely
    does. That is Fieller's interval for a ratio, in whole epochs.
    """

    def first_to_cover(end: int) -> int | None:
        def covers(epochs: int) -> bool:
            return (gained(epochs)[end] or -math.inf) >= cost

        found = 1 if covers(1) else bisect_left(range(1, _MOST_EPOCHS), True, key=covers) + 1
        return found if found < _MOST_EPOCHS else None

    epochs, latest, soonest = map(first_to_cover, range(3))
    if speed == "faster" and latest and (gained(_MOST_EPOCHS).low or 0) > cost:
        return {"verdict": PAYS, "epochs": epochs, "epochs_low": soonest, "epochs_high": latest}
    if speed in ("slower", "equivalent") and epochs == 1:
        return {"note": "it gains at the start of a run, and not in the epochs after that"}
    if speed in ("slower", "equivalent"):
        return {"verdict": NEVER, "note": f"its epochs are {speed.replace('equivalent', 'equivalent in speed')}"}
    return {"epochs_low": soonest, "note": "these trials cannot tell that its epochs are faster; measure for longer"}
