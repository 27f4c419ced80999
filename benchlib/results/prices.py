"""Costs. They are worked out from the records, so that a new price measures nothing again."""

from benchlib.support import registry
from benchlib.support.records import Record


def priced(record: Record, price_per_hour: str | float | None) -> Record:
    if not (billed := registry.kind(record["kind"]).billed):
        return record
    cost, seconds = billed
    parts = [part for part in ("metrics", "at_least") if seconds in record[part]]
    if price_per_hour is None:
        return record | {"unmeasured": record["unmeasured"] | {cost: "the spec has no `price_per_hour`"}}
    return record | {
        part: record[part] | {cost: record[part][seconds] * float(price_per_hour) / 3600} for part in parts
    }
