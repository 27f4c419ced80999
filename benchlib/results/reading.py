"""Reading the records that a table order names."""

from dataclasses import fields, replace

from benchlib.components import registry
from benchlib.core.contracts import Refusal
from benchlib.core.nodes import node_count
from benchlib.core.tasks import FAILED
from benchlib.kinds import traits_of
from benchlib.results.agreement import hold_to_equal_results
from benchlib.results.hardware import set_apart_unlike
from benchlib.results.measured import Measured
from benchlib.results.peaks import restore_peaks
from benchlib.results.units import hold_to_one_unit
from benchlib.store.manifests import Subject, TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record, read_record


def load_measured(order: TableOrder, store: Store) -> tuple[list[Measured], dict[str, Record]]:
    """It also gives every record by name, as it was before those from unlike hardware were set apart."""
    measured, stored = [], {name: _record(store, name) for earlier in order.earlier for name in earlier.records}
    for cell in order.configurations:
        records = with_derived([_record(store, name) for name in cell.records], cell.settings.get("price_per_hour"))
        records = [replace(one, observed=one.observed | cell.commit) for one in records] if cell.commit else records
        subject = {part.name: getattr(cell, part.name) for part in fields(Subject)}
        measured.append(Measured(**subject, records=records))
    if traits_of(order.kind).returns_results:
        hold_to_equal_results(order, measured, store)
    hold_to_one_unit(measured)
    stored |= {record.name: record for configuration in measured for record in configuration.records}
    set_apart_unlike(measured)
    for configuration in measured:
        restore_peaks(configuration)
        stored |= {record.name: record for record in configuration.valid}
    return measured, stored


def _record(store: Store, name: str) -> Record:
    if (record := read_record(store, name)) is None:
        raise Refusal(f"{store.record(name)}: this record was removed or damaged; run its spec again")
    return record


def with_derived(records: list[Record], price_per_hour: str | float | None) -> list[Record]:
    """What follows from a configuration's records without measuring again: its misses and its costs."""
    if not records or not (kind := registry.kind(records[0].kind)).billed:
        return records
    # The runs that fail tend to be the longest. Left out, they would make their configuration look fast.
    lost = FAILED if any(record.status == "ok" for record in records) else ("invalid", "timeout")
    unknown = dict.fromkeys(kind.until_target, 0.0)
    bounded = (replace(record, at_least=unknown) if record.status in lost else record for record in records)
    return [_priced(record, *kind.billed, price_per_hour) for record in bounded]


def _priced(record: Record, cost: str, seconds: str, price_per_hour: str | float | None) -> Record:
    if price_per_hour is None:
        return replace(record, unmeasured=record.unmeasured | {cost: "the spec has no `price_per_hour`"})
    metrics, at_least = (
        part | {cost: part[seconds] * float(price_per_hour) * node_count(record.settings) / 3600}
        if seconds in part
        else part
        for part in (record.metrics, record.at_least)
    )
    return replace(record, metrics=metrics, at_least=at_least)
