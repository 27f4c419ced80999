"""A metric that was read from logs is a bare number, so all trials must have printed it in one unit."""

from collections import Counter
from dataclasses import replace

from benchlib.core.tasks import PRINTED_UNIT
from benchlib.results.measured import Measured
from benchlib.store.records import Record

_SPELLINGS = {"sec": "s", "us": "µs", "μs": "µs"}


def hold_to_one_unit(measured: list[Measured]) -> None:
    """A trial with another unit than most is `invalid`."""
    units = Counter(unit for side in measured for record in side.valid if (unit := _unit(record)))
    if len(units) < 2:
        return
    usual = max(units, key=units.__getitem__)
    for side in measured:
        side.records = [_held_to(usual, record) for record in side.records]


def _held_to(usual: str, record: Record) -> Record:
    if record.status != "ok" or (unit := _unit(record)) in ("", usual):
        return record
    reason = f"it printed its metric in {unit}, and other trials in {usual}; let the program keep to one unit"
    return replace(record, status="invalid", reason=reason, metrics={}, checks=[])


def _unit(record: Record) -> str:
    unit = str(record.observed.get(PRINTED_UNIT, ""))
    return _SPELLINGS.get(unit, unit)
