"""A spec's finished trials, each ready to be written out."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from benchlib.core.settings import Settings, caption
from benchlib.core.traits import Race
from benchlib.kinds import traits_of
from benchlib.results.dawnbench import task_name
from benchlib.results.measured import hardware_of
from benchlib.results.reading import load_measured
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record, read_series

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


def finished_runs(order: TableOrder, store: Store) -> Iterator[Run]:
    """Those that missed the target count too: without them, the others would look typical."""
    configurations, (_, stored) = order.configurations, load_measured(order, store)
    names = [re.sub(r"[^\w.=-]+", "_", f"{order.name} {caption(subject.labels)}") for subject in configurations]
    for name, subject in zip(names, configurations, strict=True):
        unique = name[:_LONGEST_NAME].rstrip("_")
        unique += f"_{subject.key}" if names.count(name) > 1 or name[_LONGEST_NAME:] else ""
        records, price = [stored[record] for record in subject.records], subject.settings.get("price_per_hour")
        settings = records[0].settings | {"price_per_hour": None if price is None else float(price)}
        task = task_name(settings, max(record.metrics.get("held_out_samples", 0) for record in records))
        for record in (one for one in records if one.status == "ok" or one.at_least):
            yield Run(unique + "_smoke" * order.smoke, task, settings, record, read_series(store, record))
