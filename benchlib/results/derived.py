"""What follows from a configuration's records without measuring again: its misses and its costs."""

from dataclasses import replace

from benchlib.components import registry
from benchlib.core.tasks import FAILED
from benchlib.store.records import Record


def with_derived(records: list[Record], price_per_hour: str | float | None) -> list[Record]:
    if not records or not (kind := registry.kind(records[0].kind)).billed:
        return records
    # The runs that fail tend to be the longest. Left out, they would make their configuration look fast.
    lost = FAILED if any(each.status == "ok" for each in records) else ("invalid", "timeout")
    unknown = dict.fromkeys(kind.until_target, 0.0)
    bounded = (replace(each, at_least=unknown) if each.status in lost else each for each in records)
    return [_priced(each, *kind.billed, price_per_hour) for each in bounded]


def _priced(record: Record, cost: str, seconds: str, price_per_hour: str | float | None) -> Record:
    if price_per_hour is None:
        return replace(record, unmeasured=record.unmeasured | {cost: "the spec has no `price_per_hour`"})
    metrics, at_least = (
        part | {cost: part[seconds] * float(price_per_hour) / 3600} if seconds in part else part
        for part in (record.metrics, record.at_least)
    )
    return replace(record, metrics=metrics, at_least=at_least)
