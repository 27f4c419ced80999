"""search.csv and tuning.csv: what a search or a pilot tried, and what the winner gains in fresh rounds."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

from benchlib.core.contracts import Metric
from benchlib.core.settings import caption, without
from benchlib.results.measured import Measured
from benchlib.results.sheets import own_columns, write_sheet
from benchlib.results.summary import summarise
from benchlib.spec.model import CARRIED, DEFAULT, TUNED, TUNING, Comparison
from benchlib.store.paths import Store
from benchlib.store.records import Record

_TRIED = ("stage", "round", "status", "reason", "value", "trial", "attempt")
_GAINS = ("against", "settings", "ratio", "ratio_low", "ratio_high", "verdict", "note", "configuration")


def write_search(order: dict[str, Any], records: list[list[Record]], store: Store) -> None:
    metric, tried = order["headline"][0], list(zip(order["earlier"], records, strict=True))
    axes = own_columns((axis for each, _ in tried for axis in each["labels"]), set(_TRIED), "setting")
    rows = (
        {axes[axis]: text for axis, text in each["labels"].items()}
        | {name: record.get(name) for name in _TRIED}
        | {"stage": each["stage"], "round": record["repeat"], "value": record["metrics"].get(metric)}
        for each, own in tried
        for record in own
    )
    write_sheet(store.sheet(order["name"], "search"), [*axes.values(), *_TRIED], rows)


def write_gains(order: dict[str, Any], measured: list[Measured], tolerance: float, store: Store) -> None:
    axes = own_columns(measured[0].labels, set(_GAINS), "setting")
    choices = {each["key"]: caption(each["choice"]) for each in order["configurations"]}
    carried = [each for each in measured if each.labels[TUNING] != DEFAULT]
    rows = (
        row | {axes[axis]: text for axis, text in each.labels.items()} | {"settings": choices[each.key]}
        for rivals, against in ((measured, DEFAULT), (carried, TUNED))
        for each, row in _gains(rivals, Metric(*order["headline"]), Comparison(TUNING, against, tolerance))
    )
    write_sheet(store.sheet(order["name"], "tuning"), [*axes.values(), *_GAINS], rows)


def _gains(
    rivals: list[Measured], headline: Metric, comparison: Comparison
) -> Iterator[tuple[Measured, dict[str, Any]]]:
    regrouped = {each.key: replace(each, group=without(each.labels, TUNING)) for each in rivals}
    for row in summarise(list(regrouped.values()), headline, comparison).rows:
        each = regrouped[row.configuration]
        if row.metric == headline.name and each.labels[TUNING] in {TUNED, CARRIED} - {comparison.baseline}:
            ratio = dict(zip(("ratio", "ratio_low", "ratio_high"), row.ratio or (), strict=False))
            found = {"against": comparison.baseline, "verdict": row.verdict, "note": "; ".join(row.notes)}
            yield each, ratio | found | {"configuration": each.key}
