"""A spec's finished trials, each ready to be written out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchlib.core.contracts import Refusal
from benchlib.core.settings import Settings, caption
from benchlib.core.traits import Race
from benchlib.kinds import traits_of
from benchlib.plan.model import Entry, Plan
from benchlib.results.dawnbench import task_name
from benchlib.results.derived import with_derived
from benchlib.results.hardware import hardware_of
from benchlib.store.paths import Store, record_name
from benchlib.store.records import Record, read_record, read_series, stored_attempts

_LONGEST_NAME = 120


@dataclass
class Run:
    # Its configuration's, fit for a file.
    name: str
    task: str
    settings: Settings
    record: Record
    series: dict[str, Any]

    @property
    def race(self) -> Race | None:
        return traits_of(self.record.kind).race

    @property
    def hardware(self) -> str:
        return hardware_of(self.record)


def finished_runs(plan: Plan, store: Store) -> Iterator[Run]:
    """Those that missed the target too: without them, the others would look typical."""
    attempts = stored_attempts(store)
    for spec in plan.specs:
        if not traits_of(spec.kind).race:
            raise Refusal(f"{spec.path}:1: a {spec.kind} spec has no such results; name a train or inference spec")
        spec_plan = plan.by_spec[spec.name]
        entries = spec_plan.entries
        # A trial that is waiting for a retry has a record, which counts until then.
        if waiting := [
            each
            for entry in spec_plan.planned
            for each in entry.pending
            if spec_plan.is_waiting or not (each.reason or "").startswith("retry")
        ]:
            raise Refusal(f"{spec.path}: {len(waiting)} trials are still to run ({waiting[0].reason}); run it first")
        names = [re.sub(r"[^\w.=-]+", "_", f"{spec.name} {caption(each.configuration.labels)}") for each in entries]
        for name, entry in zip(names, entries, strict=True):
            unique = name[:_LONGEST_NAME].rstrip("_")
            unique += f"_{entry.identity.key}" if names.count(name) > 1 or name[_LONGEST_NAME:] else ""
            yield from _runs_of(entry, unique + ("_smoke" if spec.smoke else ""), store, attempts)


def _runs_of(entry: Entry, name: str, store: Store, attempts: dict[str, list[int]]) -> Iterator[Run]:
    settings = entry.configuration.settings
    stored = (each.record or read_record(store, record_name(each.key, attempts[each.key][0])) for each in entry.trials)
    records = with_derived(list(filter(None, stored)), settings["price_per_hour"])
    task = task_name(settings, max(record.metrics.get("held_out_samples", 0) for record in records))
    for record in records:
        if record.status == "ok" or record.at_least:
            yield Run(name, task, settings, record, read_series(store, record))
