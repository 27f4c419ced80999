"""Reading the records that a table order names, with what follows only from several of them."""

from collections import Counter
from collections.abc import Mapping
from dataclasses import fields, replace

from benchlib.components import registry
from benchlib.core.contracts import Refusal
from benchlib.core.devices import PEAKS, node_count, shares_of_peaks
from benchlib.core.tasks import FAILED, PRINTED_UNIT
from benchlib.kinds import traits_of
from benchlib.results.agreement import hold_to_equal_results
from benchlib.results.measured import Measured, set_apart_unlike
from benchlib.store.manifests import Subject, TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record, read_record

# Undisturbed measurements lie within a tenth of the best. Their noise stays in the shares' intervals.
_LOWEST_OF_BEST = 0.9
_SPELLINGS = {"sec": "s", "us": "µs", "μs": "µs"}


def load_measured(
    order: TableOrder, store: Store, known: Mapping[str, Record] = {}
) -> tuple[list[Measured], dict[str, Record]]:
    """It also gives every record by name, as it was before those from unlike hardware were set apart."""
    measured, stored = [], {name: _record(store, name) for earlier in order.earlier for name in earlier.records}
    for cell in order.configurations:
        records = [known.get(name) or _record(store, name) for name in cell.records]
        records = with_derived(records, cell.settings.get("price_per_hour"))
        records = [replace(record, observed=record.observed | cell.commit) for record in records]
        subject = {part.name: getattr(cell, part.name) for part in fields(Subject)}
        measured.append(Measured(**subject, records=records))
    if traits_of(order.kind).returns_results:
        hold_to_equal_results(order, measured, store)
    hold_to_one_unit(measured)
    stored |= {record.name: record for configuration in measured for record in configuration.records}
    set_apart_unlike(measured)
    for configuration in measured:
        _restore_peaks(configuration)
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


def hold_to_one_unit(measured: list[Measured]) -> None:
    """A metric from logs is a bare number, so a trial that printed another unit than most is `invalid`."""
    units = Counter(unit for cell in measured for record in cell.valid if (unit := _unit(record)))
    if len(units) < 2:
        return
    usual = max(units, key=units.__getitem__)
    for cell in measured:
        cell.records = [_held_to(usual, record) for record in cell.records]


def _held_to(usual: str, record: Record) -> Record:
    if record.status != "ok" or (unit := _unit(record)) in ("", usual):
        return record
    reason = f"it printed its metric in {unit}, and other trials in {usual}; let the program keep to one unit"
    return replace(record, status="invalid", reason=reason, metrics={}, checks=[])


def _unit(record: Record) -> str:
    unit = str(record.observed.get(PRINTED_UNIT, ""))
    return _SPELLINGS.get(unit, unit)


def _restore_peaks(measured: Measured) -> None:
    """A peak is measured in a fraction of a second, so a short stall can halve it, and double the share of it."""
    if not measured.valid or registry.kind(measured.valid[0].kind).runs_program:
        return
    best = {peak: max(values.values()) for peak in PEAKS.values() if (values := measured.values(peak))}
    measured.records = [replace(record, metrics=_under(best, record.metrics)) for record in measured.records]


def _under(best: dict[str, float], metrics: dict[str, float]) -> dict[str, float]:
    restored = {peak: most for peak, most in best.items() if metrics.get(peak, most) < _LOWEST_OF_BEST * most}
    if not restored:
        return metrics
    metrics = metrics | restored
    return metrics | {name: share for name, share in shares_of_peaks(metrics).items() if name in metrics}


def with_measured_headline(order: TableOrder, measured: list[Measured]) -> TableOrder:
    spare = registry.kind(order.kind).spare_headline
    is_lacking = any(order.headline.name not in record.metrics for cell in measured for record in cell.valid)
    return replace(order, headline=spare) if spare and is_lacking else order
