"""Keeping results from unlike hardware apart. On a cluster, a target's nodes need not be alike."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import Any, cast

from benchlib.components import registry
from benchlib.core.tasks import Status
from benchlib.results.measured import Measured
from benchlib.store.records import Record


def gpu_names(record: Record) -> list[str]:
    """These are the cards that the trial used. The record of an earlier release does not list them."""
    if record.cards is not None:
        return [card["name"] for card in record.cards]
    on_gpu = not registry.kind(record.kind).runs_program and record.settings["target"] != "cpu"
    return list(record.machine["gpus"][: record.settings.get("ranks") or 1]) if on_gpu else []


def hardware_of(record: Record) -> str:
    sorts = Counter(f"{node['memory_gib']} GiB / {node['cores']} cores of {node['cpu']}" for node in _nodes(record))
    nodes = (f"{count} × {sort}" if sorts.total() > 1 else sort for sort, count in sorts.items())
    return " / ".join([*gpu_names(record), " + ".join(nodes)])


def _nodes(record: Record) -> list[dict[str, Any]]:
    return list(record.machine.get("nodes", [record.machine]))


def set_apart_unlike(configurations: list[Measured]) -> None:
    """Only the trials on a target's most frequent sort of node count."""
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
            measured.records = [_left_out(one) if one is record else one for one in measured.records]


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
