"""Reading the records that a table order names."""

from dataclasses import fields

from benchlib.core.contracts import Refusal
from benchlib.results.derived import with_derived
from benchlib.results.hardware import set_apart_unlike
from benchlib.results.measured import Measured
from benchlib.store.manifests import Subject, TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record, read_record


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
