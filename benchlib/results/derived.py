"""What follows from a configuration's records without measuring again: its misses and its costs."""

from benchlib.components import registry
from benchlib.core.contracts import Kind
from benchlib.core.tasks import FAILED
from benchlib.store.records import Record


def with_derived(records: list[Record], price_per_hour: str | float | None) -> list[Record]:
    if not records or not (kind := registry.kind(records[0]["kind"])).billed:
        return records
    # The runs that fail tend to be the longest. Left out, they would make their configuration look fast.
    lost = FAILED if any(each["status"] == "ok" for each in records) else ("invalid", "timeout")
    unknown = {"at_least": dict.fromkeys(kind.until_target, 0)}
    return [_priced(each | unknown if each["status"] in lost else each, kind, price_per_hour) for each in records]


def _priced(record: Record, kind: Kind, price_per_hour: str | float | None) -> Record:
    assert kind.billed
    cost, seconds = kind.billed
    if price_per_hour is None:
        return record | {"unmeasured": record["unmeasured"] | {cost: "the spec has no `price_per_hour`"}}
    price, parts = float(price_per_hour), [part for part in ("metrics", "at_least") if seconds in record[part]]
    return record | {part: record[part] | {cost: record[part][seconds] * price / 3600} for part in parts}
