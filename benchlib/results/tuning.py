"""search.csv and tuning.csv: what a search or a pilot tried, and what the winner gains in fresh rounds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchlib.core.comparisons import Comparison
from benchlib.core.contracts import Metric
from benchlib.core.settings import caption, without
from benchlib.results.csv_files import ExtraTables, own_columns
from benchlib.results.measured import Measured
from benchlib.results.summary import summarise
from benchlib.spec.model import CARRIED, DEFAULT, TUNED, TUNING
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record

_TRIED = ("stage", "round", "status", "reason", "value", "trial", "attempt")
_GAINS = ("against", "settings", "ratio", "ratio_low", "ratio_high", "verdict", "note", "configuration")


def search(order: TableOrder, records: dict[str, Record]) -> ExtraTables:
    axes = own_columns((axis for earlier in order.earlier for axis in earlier.labels), set(_TRIED), "setting")
    rows = (
        vars(record)
        | {axes[axis]: text for axis, text in earlier.labels.items()}
        | {"stage": earlier.stage, "round": record.repeat, "value": record.metrics.get(order.headline.name)}
        for earlier in order.earlier
        for record in map(records.__getitem__, earlier.records)
    )
    if order.earlier:
        yield "search", [*axes.values(), *_TRIED], rows


def gains(order: TableOrder, measured: list[Measured], store: Store) -> ExtraTables:
    if not (order.tuning and order.comparison):
        return
    axes = own_columns(measured[0].labels, set(_GAINS), "setting")
    carried = [rival for rival in measured if rival.labels[TUNING] != DEFAULT]
    rows = (
        row | {axes[axis]: text for axis, text in rival.labels.items()} | {"settings": caption(rival.choice)}
        for rivals, against in ((measured, DEFAULT), (carried, TUNED))
        for rival, row in _gains(rivals, order.headline, Comparison(TUNING, against, order.comparison.tolerance))
    )
    yield "tuning", [*axes.values(), *_GAINS], rows


def _gains(
    rivals: list[Measured], headline: Metric, comparison: Comparison
) -> Iterator[tuple[Measured, dict[str, Any]]]:
    regrouped = {rival.key: replace(rival, group=without(rival.labels, TUNING)) for rival in rivals}
    for row in summarise(list(regrouped.values()), headline, comparison).rows:
        rival = regrouped[row.configuration]
        if row.metric == headline.name and rival.labels[TUNING] in {TUNED, CARRIED} - {comparison.baseline}:
            ratio = dict(zip(("ratio", "ratio_low", "ratio_high"), row.ratio or (), strict=False))
            found = {"against": comparison.baseline, "verdict": row.verdict, "note": row.note}
            yield rival, ratio | found | {"configuration": rival.key}
