"""The table job: a spec's records become trials.csv, summary.csv and a manifest."""

from statistics import fmean
from typing import Any

from benchlib.core.contracts import Metric, Refusal
from benchlib.core.settings import digest
from benchlib.core.tasks import FAILED
from benchlib.results.choices import choices
from benchlib.results.curves import write_curves
from benchlib.results.derived import with_derived
from benchlib.results.disturbances import contention, drift
from benchlib.results.gates import gate_doubt, gate_failure
from benchlib.results.hardware import set_apart_unlike
from benchlib.results.measured import Measured
from benchlib.results.predictions import write_predictions
from benchlib.results.profiles import write_profiles
from benchlib.results.sheets import own_columns, write_sheet
from benchlib.results.speedups import write_speedups
from benchlib.results.summary import summarise
from benchlib.results.time_lines import write_time_lines
from benchlib.results.tuning import write_gains, write_search
from benchlib.results.verdicts import Row
from benchlib.spec.model import Comparison
from benchlib.store.files import write_json, write_text
from benchlib.store.paths import EXTRA_SHEETS, Store, table_stamp
from benchlib.store.records import Record, hardware_of, read_record

_TRIAL_COLUMNS = ("trial", "repeat", "status", "reason")
_TRIAL_DETAILS = ("attempt", "started", "finished", "configuration", "smoke")
# Where a command has a setting or metric of such a name, that keeps it.
_CIRCUMSTANCES = ("host", "hardware", "interrupted")
_SUMMARY_COLUMNS = ("metric", "n", "value", "low", "high", "ratio", "ratio_low", "ratio_high", "verdict")
_OUTLOOK = ("detectable", "repeats_needed")
_SUMMARY_DETAILS = ("note", "configuration", "smoke")
_RESERVED = {*_TRIAL_COLUMNS, *_TRIAL_DETAILS, *_SUMMARY_COLUMNS, *_SUMMARY_DETAILS}


def write_tables(order: dict[str, Any], store: Store) -> None:
    headline = Metric(*order["headline"])
    comparison = order["comparison"] and Comparison.from_json(order["comparison"])
    measured, stored = load_measured(order, store)
    records = [record for own in stored.values() for record in own]
    summary = summarise(measured, headline, comparison)

    written = (name for each in order["configurations"] for name in each["settings"])
    settings = own_columns(written, {*_RESERVED, headline.name}, "setting")
    reported = (name for record in records for name in [*record["metrics"], *record["at_least"], *record["unmeasured"]])
    metrics = own_columns([headline.name, *reported], {*_TRIAL_COLUMNS, *_TRIAL_DETAILS, *settings.values()}, "metric")
    circumstances = own_columns(_CIRCUMSTANCES, {*settings.values(), *metrics.values()}, "trial")
    outlook = own_columns(_OUTLOOK, set(settings.values()), "summary")
    described = {
        each["key"]: {settings[name]: text for name, text in each["settings"].items()}
        | {"configuration": each["key"], "smoke": str(order["smoke"]).lower()}
        for each in order["configurations"]
    }
    write_sheet(
        store.trials_csv(order["name"]),
        [*settings.values(), *_TRIAL_COLUMNS, *metrics.values(), *circumstances.values(), *_TRIAL_DETAILS],
        (described[key] | _trial_row(record, metrics, circumstances) for key in stored for record in stored[key]),
    )
    write_sheet(
        store.summary_csv(order["name"]),
        [*settings.values(), *_SUMMARY_COLUMNS, *outlook.values(), *_SUMMARY_DETAILS],
        (described[row.configuration] | _summary_row(row, outlook) for row in summary.rows),
    )
    earlier = [[_record(store, name) for name in each["records"]] for each in order["earlier"]]
    _write_extra_sheets(order, measured, earlier, comparison, store)
    drifted, tried = list(drift(measured, headline.name)), [record for each in earlier for record in each]
    gate = None if order["smoke"] else comparison
    manifest = order | {
        "configurations": [
            a | _observations(b, drifted) for a, b in zip(order["configurations"], measured, strict=True)
        ],
        "headline_column": metrics[headline.name],
        "columns": outlook,
        "choices": choices(order, measured, summary),
        "comparisons": summary.comparisons,
        "failed": sum(record["status"] in FAILED for record in [*records, *tried]),
        "gate": gate_failure(summary, headline.name, gate) if gate else None,
        "gate_doubt": gate_doubt(summary, headline.name, gate) if gate else None,
        "machines": list({digest(record["machine"]): record["machine"] for record in records}.values()),
        "benchlib": sorted({record["benchlib"] for record in records}),
    }
    write_json(store.manifest(order["name"]), manifest)
    write_text(store.table_stamp(order["name"]), table_stamp(order, [*records, *tried]))


def _write_extra_sheets(
    order: dict[str, Any],
    measured: list[Measured],
    earlier: list[list[Record]],
    comparison: Comparison | None,
    store: Store,
) -> None:
    spec = order["name"]
    for name in EXTRA_SHEETS:
        store.sheet(spec, name).unlink(missing_ok=True)
    write_time_lines(store.sheet(spec, "telemetry"), measured, store)
    write_predictions(spec, measured, store)
    if earlier:
        write_search(order, earlier, store)
    if order["tuning"] and comparison:
        write_gains(order, measured, comparison.tolerance, store)
    if order["kind"] == "train":
        write_curves(store.sheet(spec, "curves"), measured, store)
    if order["kind"] == "train" and not order["tuning"]:
        write_speedups(store.sheet(spec, "speedups"), measured, order["headline"][0], comparison)
    if order["kind"] == "step":
        write_profiles(spec, measured, store)


def load_measured(order: dict[str, Any], store: Store) -> tuple[list[Measured], dict[str, list[Record]]]:
    """With each configuration's records as they were before those from unlike hardware were set apart."""
    measured = [_measured(each, store) for each in order["configurations"]]
    stored = {each.key: each.records for each in measured}
    set_apart_unlike(measured, {each["key"]: each["settings"].get("target", "") for each in order["configurations"]})
    return measured, stored


def _measured(described: dict[str, Any], store: Store) -> Measured:
    price = described["settings"].get("price_per_hour")
    records = with_derived([_record(store, name) for name in described["records"]], price)
    # The manifest of an earlier release may lack these.
    stated = {part: described[part] for part in ("code", "own", "own_code", "failures") if part in described}
    data = tuple(described["identity"].get(part) for part in ("data", "held_out"))
    return Measured(described["key"], described["labels"], described["group"], records, data=data, **stated)


def _record(store: Store, name: str) -> Record:
    if (record := read_record(store, name)) is None:
        raise Refusal(f"{store.record(name)}: this record was removed or damaged; run its spec again")
    return record


def _trial_row(record: Record, metrics: dict[str, str], circumstances: dict[str, str]) -> dict[str, Any]:
    facts = {name: record[name] for name in (*_TRIAL_COLUMNS, "attempt", "started", "finished")}
    met = (record["machine"]["host"], hardware_of(record), str(record["interrupted"]).lower())
    facts |= dict(zip(circumstances.values(), met, strict=True))
    return facts | {metrics[name]: value for name, value in record["metrics"].items()}


def _summary_row(row: Row, outlook: dict[str, str]) -> dict[str, Any]:
    value, ratio = (estimate or (None, None, None) for estimate in (row.value, row.ratio))
    cells = (row.metric, row.n, *value, *ratio, row.verdict)
    foreseen = dict(zip(outlook.values(), (row.detectable, row.repeats_needed), strict=True))
    return dict(zip(_SUMMARY_COLUMNS, cells, strict=True)) | foreseen | {"note": "; ".join(row.notes)}


def _observations(each: Measured, drifted: list[str]) -> dict[str, Any]:
    """What the report and the next plan need, and the CSVs have no place for."""
    return {
        "seconds": fmean(record["duration_seconds"] for record in each.records),
        "misses": each.misses,
        "first_miss": each.first_miss if each.misses else "",
        "checks": each.gathered("checks"),
        "unchecked": {check: why for record in each.records for check, why in record["unchecked"].items()},
        "warnings": [*each.gathered("warnings"), *contention(each), *drifted],
        "left_out": each.left_out,
    }
