"""The figures in a spec's tables, stored as numbers for the report."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from operator import attrgetter
from typing import Any, NamedTuple

import msgspec

from benchlib.core.tasks import Metrics
from benchlib.kinds import traits_of
from benchlib.results import payback, predictions, profiles, scaling, shares, tuning
from benchlib.results.csv_files import ExtraTables
from benchlib.results.history import history_table
from benchlib.results.measured import Measured
from benchlib.results.reading import load_measured
from benchlib.results.summary import Summary, summarise
from benchlib.results.verdicts import Row
from benchlib.store import migrations
from benchlib.store.manifests import Manifest, TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record, read_series

_CURVE_COLUMNS = ("trial", "repeat", "epoch", "samples", "seconds", "training_seconds", "loss")
# A shorter trial has no point, so its series need not be read.
_SHORTEST_SECONDS = 0.5


def _curves(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    """curves.csv: every evaluation of every training run."""
    rows = [
        measured.labels | {"configuration": measured.key, "trial": record.trial, "repeat": record.repeat} | point
        for measured in configurations
        for record in measured.records
        for point in read_series(store, record).get("curve", [])
    ]
    scores = dict.fromkeys(name for row in rows for name in row["scores"])
    columns = [*configurations[0].labels, *_CURVE_COLUMNS, *scores, "configuration"]
    yield "curves", columns, (row | row["scores"] for row in rows)


def _time_lines(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    """telemetry.csv: what the machine did in the course of each trial."""
    rows = []
    for measured in configurations:
        for record in (record for record in measured.records if record.duration_seconds > _SHORTEST_SECONDS):
            series = read_series(store, record)
            for point in series.get("telemetry", []):
                timed = any(start <= point["seconds"] <= end for start, end in series["timed"])
                facts = {"configuration": measured.key, "trial": record.trial, "repeat": record.repeat}
                rows.append(facts | {"timed": str(timed).lower()} | point)
    if rows:
        yield "telemetry", list(dict.fromkeys(name for row in rows for name in row)), rows


_Tables = dict[str, tuple[Sequence[str], list[dict[str, Any]]]]
# A kind's traits choose from these.
_OPTIONAL_TABLES: dict[str, Callable[[TableOrder, list[Measured], Store], ExtraTables]] = {
    "curves": _curves,
    "speedups": scaling.speedups,
    "shares": shares.shares,
    "payback": payback.payback,
    "scaling": scaling.scaling,
    "profiles": profiles.profiles,
    "loading predictions": partial(predictions.predictions, lambda record, _: predictions.what_ifs(record)),
    "scaling predictions": partial(predictions.predictions, predictions.with_more_ranks),
}


class TrialResult(NamedTuple):
    trial: str
    repeat: int
    status: str
    reason: str
    attempt: int
    started: str
    finished: str
    metrics: Metrics


@dataclass
class Figures:
    """What the tables hold, as numbers. Trials go by the names of their records."""

    rows: list[Row]
    trials: dict[str, TrialResult]
    extra_tables: dict[str, list[dict[str, Any]]]


def read_figures(manifest: Manifest, store: Store) -> Figures:
    """An earlier release stored none, so its figures are made from its records."""
    if manifest.figures_stored and store.figures(manifest.name).exists():
        text = store.figures(manifest.name).read_text()
    else:
        measured, records = load_measured(manifest, store)
        summary = summarise(measured, manifest.headline, manifest.comparison, not manifest.route)
        text = figures_text(summary, records, extra_tables(manifest, measured, records, store))
    # With the digits of the CSVs, a ratio of exactly 2 does not read as just below it.
    stored = json.loads(text, parse_float=lambda digits: float(f"{float(digits):.12g}"))
    return msgspec.convert(migrations.figures(stored), Figures)


def figures_text(summary: Summary, records: dict[str, Record], extra: _Tables) -> str:
    trials = {name: TrialResult(*attrgetter(*TrialResult._fields)(record)) for name, record in records.items()}
    return json.dumps(Figures(summary.rows, trials, {name: rows for name, (_, rows) in extra.items()}), default=vars)


def extra_tables(order: TableOrder, measured: list[Measured], records: dict[str, Record], store: Store) -> _Tables:
    makers = [
        _time_lines,
        tuning.gains,
        history_table,
        *(_OPTIONAL_TABLES[name] for name in traits_of(order.kind).tables),
    ]
    made = [*tuning.search(order, records), *(table for make in makers for table in make(order, measured, store))]
    return {
        name: (columns, [{column: row.get(column) for column in columns} for row in rows])
        for name, columns, rows in made
    }
