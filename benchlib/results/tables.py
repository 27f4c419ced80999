"""The table job: a spec's records become trials.csv, summary.csv and a manifest."""

import json
from collections.abc import Callable, Sequence
from dataclasses import dataclass, fields, replace
from functools import partial
from operator import attrgetter
from statistics import fmean
from typing import Any, NamedTuple, cast

from benchlib.core.contracts import Refusal
from benchlib.core.settings import digest
from benchlib.core.tasks import FAILED
from benchlib.kinds import traits_of
from benchlib.results import curves, pipeline, predictions, profiles, speedups, time_lines, tuning
from benchlib.results.choices import choices
from benchlib.results.derived import with_derived
from benchlib.results.disturbances import contention, drift
from benchlib.results.gates import gate_doubt, gate_failure
from benchlib.results.hardware import hardware_of, set_apart_unlike
from benchlib.results.measured import Measured
from benchlib.results.sheets import ExtraTables, own_columns, write_sheet
from benchlib.results.summary import Summary, summarise
from benchlib.results.verdicts import Row
from benchlib.store.files import write_text
from benchlib.store.manifests import (
    Described,
    Manifest,
    Subject,
    TableOrder,
)
from benchlib.store.paths import EXTRA_SHEETS, Store
from benchlib.store.records import Record, read_record
from benchlib.store.typed import typed, write_typed

_TRIAL_COLUMNS = ("trial", "repeat", "status", "reason")
_TRIAL_DETAILS = ("attempt", "started", "finished", "configuration", "smoke")
# Where a command has a setting or metric of such a name, that keeps it.
_CIRCUMSTANCES = ("host", "hardware", "interrupted")
_SUMMARY_COLUMNS = ("metric", "n", "value", "low", "high", "ratio", "ratio_low", "ratio_high", "verdict")
_OUTLOOK = ("detectable", "repeats_needed")
_SUMMARY_DETAILS = ("note", "configuration", "smoke")
_RESERVED = {*_TRIAL_COLUMNS, *_TRIAL_DETAILS, *_SUMMARY_COLUMNS, *_SUMMARY_DETAILS}
_Tables = dict[str, tuple[Sequence[str], list[dict[str, Any]]]]
# A kind's traits choose from these.
_OPTIONAL_TABLES: dict[str, Callable[[TableOrder, list[Measured], Store], ExtraTables]] = {
    "curves": curves.curves,
    "speedups": speedups.speedups,
    "profiles": profiles.profiles,
    "loading predictions": partial(predictions.predictions, lambda record, _: pipeline.what_ifs(record)),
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
    metrics: dict[str, float]


@dataclass
class Figures:
    """What the tables hold, as numbers. Trials go by the names of their records."""

    rows: list[Row]
    trials: dict[str, TrialResult]
    sheets: dict[str, list[dict[str, Any]]]


def read_figures(manifest: Manifest, store: Store) -> Figures:
    """An earlier release stored none, so its figures are made from its records."""
    if manifest.has_figures and store.figures(manifest.name).exists():
        text = store.figures(manifest.name).read_text()
    else:
        measured, records = load_measured(manifest, store)
        summary = summarise(measured, manifest.headline, manifest.comparison)
        text = _figures_text(summary, records, _extra_tables(manifest, measured, records, store))
    # With the digits of the CSVs, a ratio of exactly 2 does not read as just below it.
    return cast(Figures, typed(json.loads(text, parse_float=lambda digits: float(f"{float(digits):.12g}")), Figures))


def _figures_text(summary: Summary, records: dict[str, Record], extra: _Tables) -> str:
    trials = {name: TrialResult(*attrgetter(*TrialResult._fields)(each)) for name, each in records.items()}
    return json.dumps(Figures(summary.rows, trials, {name: rows for name, (_, rows) in extra.items()}), default=vars)


def write_tables(order: TableOrder, store: Store) -> None:
    headline, (measured, stored) = order.headline, load_measured(order, store)
    records = [stored[name] for each in order.configurations for name in each.records]
    summary = summarise(measured, headline, order.comparison)

    written = (name for each in order.configurations for name in each.settings)
    settings = own_columns(written, {*_RESERVED, headline.name}, "setting")
    reported = (name for record in records for name in [*record.metrics, *record.at_least, *record.unmeasured])
    metrics = own_columns([headline.name, *reported], {*_TRIAL_COLUMNS, *_TRIAL_DETAILS, *settings.values()}, "metric")
    circumstances = own_columns(_CIRCUMSTANCES, {*settings.values(), *metrics.values()}, "trial")
    outlook = own_columns(_OUTLOOK, set(settings.values()), "summary")
    described = {
        each.key: {settings[name]: text for name, text in each.settings.items()}
        | {"configuration": each.key, "smoke": str(order.smoke).lower()}
        for each in order.configurations
    }
    write_sheet(
        store.trials_csv(order.name),
        [*settings.values(), *_TRIAL_COLUMNS, *metrics.values(), *circumstances.values(), *_TRIAL_DETAILS],
        (
            described[each.key] | _trial_row(stored[name], metrics, circumstances)
            for each in order.configurations
            for name in each.records
        ),
    )
    write_sheet(
        store.summary_csv(order.name),
        [*settings.values(), *_SUMMARY_COLUMNS, *outlook.values(), *_SUMMARY_DETAILS],
        (described[row.configuration] | _summary_row(row, outlook) for row in summary.rows),
    )
    extra = _extra_tables(order, measured, stored, store)
    for name in EXTRA_SHEETS:
        store.sheet(order.name, name).unlink(missing_ok=True)
    for name, table in extra.items():
        write_sheet(store.sheet(order.name, name), *table)
    write_text(store.figures(order.name), _figures_text(summary, stored, extra))
    drifted, gate = list(drift(measured, headline.name)), None if order.smoke else order.comparison
    observed = [_observed(*each, drifted) for each in zip(order.configurations, measured, strict=True)]
    manifest = Manifest(
        **vars(replace(order, configurations=observed)),
        headline_column=metrics[headline.name],
        columns=outlook,
        choices=choices(order, measured, summary),
        comparisons=summary.comparisons,
        failed=sum(record.status in FAILED for record in stored.values()),
        gate=gate_failure(summary, headline.name, gate) if gate else None,
        gate_doubt=gate_doubt(summary, headline.name, gate) if gate else None,
        machines=list({digest(record.machine): record.machine for record in records}.values()),
        benchlib=sorted({record.benchlib for record in records}),
        has_figures=True,
    )
    write_typed(store.manifest(order.name), manifest)
    write_text(store.table_stamp(order.name), order.stamp(list(stored.values())))


def _extra_tables(order: TableOrder, measured: list[Measured], records: dict[str, Record], store: Store) -> _Tables:
    makers = [time_lines.time_lines, tuning.gains, *(_OPTIONAL_TABLES[name] for name in traits_of(order.kind).tables)]
    made = [*tuning.search(order, records), *(table for make in makers for table in make(order, measured, store))]
    return {
        name: (columns, [{each: row.get(each) for each in columns} for row in rows]) for name, columns, rows in made
    }


def load_measured(order: TableOrder, store: Store) -> tuple[list[Measured], dict[str, Record]]:
    """It also gives every record by name, as it was before those from unlike hardware were set apart."""
    measured, stored = [], {name: _record(store, name) for each in order.earlier for name in each.records}
    for each in order.configurations:
        records = with_derived([_record(store, name) for name in each.records], each.settings.get("price_per_hour"))
        subject = {part.name: getattr(each, part.name) for part in fields(Subject)}
        measured.append(Measured(**subject, records=records))
        stored |= {record.name: record for record in records}
    set_apart_unlike(measured)
    return measured, stored


def _record(store: Store, name: str) -> Record:
    if (record := read_record(store, name)) is None:
        raise Refusal(f"{store.record(name)}: this record was removed or damaged; run its spec again")
    return record


def _trial_row(record: Record, metrics: dict[str, str], circumstances: dict[str, str]) -> dict[str, Any]:
    facts = {name: getattr(record, name) for name in (*_TRIAL_COLUMNS, "attempt", "started", "finished")}
    met = (record.machine["host"], hardware_of(record), str(record.interrupted).lower())
    facts |= dict(zip(circumstances.values(), met, strict=True))
    return facts | {metrics[name]: value for name, value in record.metrics.items()}


def _summary_row(row: Row, outlook: dict[str, str]) -> dict[str, Any]:
    value, ratio = (estimate or (None, None, None) for estimate in (row.value, row.ratio))
    cells = (row.metric, row.n, *value, *ratio, row.verdict)
    foreseen = dict(zip(outlook.values(), (row.detectable, row.repeats_needed), strict=True))
    return dict(zip(_SUMMARY_COLUMNS, cells, strict=True)) | foreseen | {"note": row.note}


def _observed(described: Described, each: Measured, drifted: list[str]) -> Described:
    return replace(
        described,
        seconds=fmean(record.duration_seconds for record in each.records),
        misses=each.misses,
        first_miss=each.first_miss if each.misses else "",
        checks=each.gathered("checks"),
        unchecked={check: why for record in each.records for check, why in record.unchecked.items()},
        warnings=[*each.gathered("warnings"), *contention(each), *drifted],
        left_out=each.left_out,
    )
