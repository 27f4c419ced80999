"""A configuration's records as numbers, and the hardware that they come from."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import dataclass, replace
from typing import Any, cast

from benchlib.components import registry
from benchlib.core.devices import SHARES_OF_PEAKS
from benchlib.core.settling import SLOWING
from benchlib.core.tasks import REACHED, Status
from benchlib.store.manifests import Subject
from benchlib.store.records import Record

# Among a suite's thousand trials, one may meet a machine that keeps slowing. Work that does so shows in most trials.
_ENOUGH_TO_OUTVOTE = 8

# By repeat and attempt.
Values = dict[tuple[int, int], float]


@dataclass
class Measured(Subject):
    records: list[Record]
    # Which folder it is from, where two are compared.
    origin: str = ""

    @property
    def valid(self) -> list[Record]:
        return [record for record in self.records if record.status == "ok"]

    @property
    def imported(self) -> tuple[str | None, set[str]]:
        return self.code, {content for record in self.records for content in record.imports.values()}

    def values(self, metric: str) -> Values:
        """Its valid measurements, by the round that each was taken in."""
        valid = [record for record in self.valid if metric in record.metrics]
        is_once = metric in self.gathered("measured_once")
        if is_once and metric in SHARES_OF_PEAKS:  # only the peak was measured once, so the median trial stands for all
            valid = sorted(valid, key=lambda record: record.metrics[metric])[: (len(valid) + 1) // 2]
        kept = valid[-1:] if is_once else valid
        return {(record.repeat, record.attempt): record.metrics[metric] for record in kept}

    def is_whole(self, metric: str) -> bool:
        """Every trial that counts gave a value, none missed its target, and its time settles."""
        return self.may_become_whole(metric) and not self.never_settles

    def may_become_whole(self, metric: str) -> bool:
        """It is whole, or further trials may show that the only one that kept slowing was an accident."""
        has_all = len(self.values(metric)) + len(self.left_out) == len(self.records)
        return has_all and not self.misses and self._slowing_trials <= 1

    def bounds(self, metric: str) -> Values:
        """For the runs that ended before the target: what the metric would have exceeded, or 0."""
        missed = (record for record in self.records if metric in record.at_least)
        return {(record.repeat, record.attempt): record.at_least[metric] for record in missed}

    @property
    def never_settles(self) -> bool:
        """Its trials agree only since they are equally long, so their spread is no measure of its error."""
        return self._slowing_trials > (1 if len(self.records) >= _ENOUGH_TO_OUTVOTE else 0)

    @property
    def _slowing_trials(self) -> int:
        return sum(SLOWING in record.caveats for record in self.records)

    @property
    def caveats(self) -> list[str]:
        return [caveat for caveat in self.gathered("caveats") if caveat != SLOWING or self.never_settles]

    @property
    def has_target(self) -> bool:
        # A command may have a setting and a metric of these names, with meanings of its own.
        if "quality" not in registry.kind(self.records[0].kind).options:
            return False
        # Only a trial can find that a user's data has no labels, which gives it a target of its own.
        return any(record.settings.get("quality") or REACHED in record.metrics for record in self.records)

    @property
    def misses(self) -> int:
        """How many trials fell short of the spec's `quality`."""
        return len(self._missed)

    @property
    def first_miss(self) -> str:
        return self._missed[0].reason

    @property
    def _missed(self) -> list[Record]:
        records = self.records if self.has_target else []
        return [record for record in records if record.at_least or record.metrics.get(REACHED) == 0]

    @property
    def jobs(self) -> dict[tuple[int, int], str]:
        return {(record.repeat, record.attempt): record.job for record in self.records}

    def why_not(self, metric: str) -> list[str]:
        return list(dict.fromkeys(record.unmeasured[metric] for record in self.records if metric in record.unmeasured))

    def gathered(self, part: str) -> list[str]:
        return list(dict.fromkeys(text for record in self.records for text in getattr(record, part)))


def gpu_names(record: Record) -> list[str]:
    return [card["name"] for card in record.cards]


def hardware_of(record: Record) -> str:
    sorts = Counter(f"{node['memory_gib']} GiB / {node['cores']} cores of {node['cpu']}" for node in _nodes(record))
    nodes = (f"{count} × {sort}" if sorts.total() > 1 else sort for sort, count in sorts.items())
    return " / ".join([*gpu_names(record), " + ".join(nodes)])


def _nodes(record: Record) -> list[dict[str, Any]]:
    return list(record.machine.get("nodes", [record.machine]))


def set_apart_unlike(configurations: list[Measured]) -> None:
    """A target's nodes need not be alike, and only the trials on its most frequent sort of node count."""
    by_target = defaultdict(list)
    for measured in configurations:
        by_target[measured.settings.get("target", "")].append(measured)
    for together in by_target.values():
        _keep_usual(together, _sorts_of_node)
    for measured in configurations:  # one node may hold unlike cards, and a spec may compare those on purpose
        _keep_usual([measured], lambda record: tuple(gpu_names(record)))


def _keep_usual(configurations: list[Measured], likeness: Callable[[Record], Hashable]) -> None:
    valid = [(measured, record) for measured in configurations for record in measured.valid]
    usual = [met for met, _ in Counter(likeness(record) for _, record in valid).most_common(1)]
    for measured, record in valid:
        if likeness(record) not in usual:
            measured.left_out = [*measured.left_out, record.trial]
            measured.records = [_left_out(other) if other is record else other for other in measured.records]


def _sorts_of_node(record: Record) -> Hashable:
    return frozenset(_sort(machine, bool(gpu_names(record))) for machine in _nodes(record))


def _sort(machine: dict[str, Any], uses_gpus: bool) -> Hashable:
    # Like nodes report a little more or less memory.
    memory = round(2 * math.log2(machine["memory_gib"] or 1))
    gpus = frozenset(machine["gpus"] if uses_gpus else ())
    return machine["cpu"], machine["architecture"], machine["cores"], memory, gpus


def _left_out(record: Record) -> Record:
    reason = f"{hardware_of(record)} is not this target's usual hardware; give the target a `constraint` or a `gpu`"
    return replace(record, status=cast(Status, "left out"), reason=reason, metrics={}, at_least={})
