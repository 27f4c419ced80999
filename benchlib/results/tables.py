"""The table job: a spec's records become trials.csv, summary.csv and a manifest."""

from dataclasses import replace
from statistics import fmean
from typing import Any

from benchlib.core.settings import digest
from benchlib.core.tasks import FAILED
from benchlib.core.turns import TIMING, WHOLE
from benchlib.results.csv_files import (
    COLUMNS,
    MACHINE_COLUMNS,
    SUMMARY_COLUMNS,
    SUMMARY_DETAILS,
    TRIAL_COLUMNS,
    TRIAL_DETAILS,
    own_columns,
    write_csv,
)
from benchlib.results.figures import extra_tables, figures_text
from benchlib.results.gates import gate_failure, gate_undecided
from benchlib.results.history import blind_spot, unread_change
from benchlib.results.measured import Measured, hardware_of
from benchlib.results.reading import load_measured, with_measured_headline
from benchlib.results.stopping import can_go_on
from benchlib.results.summary import summarise
from benchlib.results.tuning import choices
from benchlib.results.verdicts import Row
from benchlib.results.warnings import contention, drift
from benchlib.store.explanations import read_explanations
from benchlib.store.files import write_text
from benchlib.store.manifests import Described, Manifest, TableOrder
from benchlib.store.paths import EXTRA_TABLES, Store
from benchlib.store.records import Record
from benchlib.store.typed import write_typed


def write_tables(order: TableOrder, store: Store) -> None:
    measured, stored = load_measured(order, store)
    stamp, order = order.stamp(list(stored.values())), with_measured_headline(order, measured)
    headline = order.headline
    records = [stored[name] for cell in order.configurations for name in cell.records]
    # Among a history's hundreds of trials some always stand apart. Its own table names those that touch a verdict.
    summary = summarise(measured, headline, order.comparison, names_outliers=not order.route)

    written = (name for cell in order.configurations for name in cell.settings)
    settings = own_columns(written, {*COLUMNS, headline.name}, "setting")
    reported = (name for record in records for name in [*record.metrics, *record.at_least, *record.unmeasured])
    taken = {*TRIAL_COLUMNS, *MACHINE_COLUMNS, *TRIAL_DETAILS, *settings.values()}
    metrics = own_columns([headline.name, *reported], taken, "metric")
    described = {
        cell.key: {settings[name]: text for name, text in cell.settings.items()}
        | {"configuration": cell.key, "smoke": str(order.smoke).lower()}
        for cell in order.configurations
    }
    write_csv(
        store.trials_csv(order.name),
        [*settings.values(), *TRIAL_COLUMNS, *metrics.values(), *MACHINE_COLUMNS, *TRIAL_DETAILS],
        (
            described[cell.key] | _trial_row(stored[name], metrics)
            for cell in order.configurations
            for name in cell.records
        ),
    )
    write_csv(
        store.summary_csv(order.name),
        [*settings.values(), *SUMMARY_COLUMNS, *SUMMARY_DETAILS],
        (described[row.configuration] | _summary_row(row) for row in summary.rows),
    )
    extra = extra_tables(order, measured, stored, store)
    explained = {store.explanations(order.name), store.stacks(order.name), store.csv_file(order.name, "causes")}
    outdated = {store.csv_file(order.name, name) for name in EXTRA_TABLES} | explained
    for file in outdated - explained if read_explanations(store, order.name).stamp == stamp else outdated:
        file.unlink(missing_ok=True)
    for name, table in extra.items():
        write_csv(store.csv_file(order.name, name), *table)
    write_text(store.figures(order.name), figures_text(summary, stored, extra))
    about_all = [] if order.route else list(drift(measured, headline.name))
    gate, route = (None, None) if order.smoke else (order.comparison, order.route)
    failure = gate_failure(summary, headline.name, gate) if gate else None
    observed = [_observed(*pair, about_all) for pair in zip(order.configurations, measured, strict=True)]
    steps = [row["verdict"] for row in extra[route.command][1]] if route else []
    is_open = "inconclusive" in steps or can_go_on(order, measured)
    manifest = Manifest(
        **vars(replace(order, configurations=observed, carry_on=order.carry_on if is_open else "")),
        choices=[] if order.route else choices(order, measured, summary),
        comparisons=summary.comparisons,
        failed=sum(record.status in FAILED for record in stored.values()),
        gate=blind_spot(route, measured) if route else failure,
        unread_change=unread_change(route, measured) if route else None,
        gate_undecided=gate_undecided(summary, headline, gate) if gate else None,
        machines=list({digest(record.machine): record.machine for record in records}.values()),
        benchlib=sorted({record.benchlib for record in records}),
        figures_stored=True,
    )
    write_typed(store.manifest(order.name), manifest)
    write_text(store.table_stamp(order.name), stamp)


def _trial_row(record: Record, metrics: dict[str, str]) -> dict[str, Any]:
    facts = {name: getattr(record, name) for name in (*TRIAL_COLUMNS, "attempt", "started", "finished")}
    met = (
        record.machine["host"],
        hardware_of(record),
        str(record.interrupted).lower(),
        record.observed.get(TIMING, WHOLE),
    )
    facts |= dict(zip(MACHINE_COLUMNS, met, strict=True))
    return facts | {metrics[name]: value for name, value in record.metrics.items()}


def _summary_row(row: Row) -> dict[str, Any]:
    value, ratio = (estimate or (None, None, None) for estimate in (row.value, row.ratio))
    cells = (row.metric, row.n, *value, *ratio, row.verdict)
    details = {"detectable": row.detectable, "repeats_needed": row.repeats_needed, "note": row.note}
    return dict(zip(SUMMARY_COLUMNS, cells, strict=True)) | details


def _observed(described: Described, measured: Measured, about_all: list[str]) -> Described:
    return replace(
        described,
        seconds=fmean(record.duration_seconds for record in measured.records),
        misses=measured.misses,
        first_miss=measured.first_miss if measured.misses else "",
        checks=measured.gathered("checks"),
        unchecked={check: why for record in measured.records for check, why in record.unchecked.items()},
        warnings=[*described.warnings, *measured.gathered("warnings"), *contention(measured), *about_all],
        left_out=measured.left_out,
    )
