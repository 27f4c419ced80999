"""Keeping results from unlike hardware apart. On a cluster, a target's nodes need not be alike."""

import math
from collections import Counter, defaultdict
from collections.abc import Callable, Hashable

from benchlib.results.measured import Measured
from benchlib.store.records import Record, gpu_names, hardware_of


def set_apart_unlike(configurations: list[Measured], targets: dict[str, str]) -> None:
    """Only the trials on a target's most frequent sort of node count. `targets` is by configuration."""
    by_target = defaultdict(list)
    for each in configurations:
        by_target[targets[each.key]].append(each)
    for together in by_target.values():
        _keep_usual(together, _node)
    for each in configurations:  # one node may hold unlike cards, and a spec may compare those on purpose
        _keep_usual([each], lambda record: tuple(gpu_names(record)))


def _keep_usual(configurations: list[Measured], likeness: Callable[[Record], Hashable]) -> None:
    valid = [(each, record) for each in configurations for record in each.valid]
    usual = [met for met, _ in Counter(likeness(record) for _, record in valid).most_common(1)]
    for each, record in valid:
        if likeness(record) not in usual:
            each.left_out.append(record["trial"])
            each.records = [_left_out(one) if one is record else one for one in each.records]


def _node(record: Record) -> Hashable:
    machine = record["machine"]
    # Like nodes report a little more or less memory.
    memory = round(2 * math.log2(machine["memory_gib"] or 1))
    gpus = frozenset(machine["gpus"] if gpu_names(record) else ())
    return machine["cpu"], machine["architecture"], machine["cores"], memory, gpus


def _left_out(record: Record) -> Record:
    reason = f"{hardware_of(record)} is not this target's usual hardware; give the target a `constraint` or a `gpu`"
    return record | {"status": "left out", "reason": reason, "metrics": {}, "at_least": {}}
