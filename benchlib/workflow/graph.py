"""The jobs of a run and what each waits for. Cached rounds are absent, so nothing in Snakemake can rerun them."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, field

from benchlib.components import registry
from benchlib.core.devices import ANY_GPU, Node, first_gpu
from benchlib.core.tasks import Task

# What a job asks Snakemake for. The names are those of its Slurm executor, and batch.py reads them too.
Resources = dict[str, int | str | None]
NAMES: tuple[str, ...] = (
    "gpu",
    "gpus",
    "gpu_model",
    "mem_mb",
    "runtime",
    "slurm_partition",
    "constraint",
    "cpus_per_task",
)
NAMES += ("nodes", "tasks", "gres")
_SPARE_MINUTES, _SPARE_GB = 5, 1
# The executor then names no number, and a job that has its node alone gets all cores.
_ALL_CORES = -1


def of_round(tasks: Sequence[Task], node: Node | None) -> Resources:
    """Its trials can run one by one, so it needs what the largest does, for as long as all may take."""
    tasks = [task for task in tasks if not task.unsupported]
    minutes = math.ceil(sum(task.settings["timeout"] for task in tasks) / 60) + _SPARE_MINUTES
    gpus = max((first_gpu(task.device) + task.ranks for task in tasks if task.device != "cpu"), default=0)
    limits = (task.settings.get("memory_limit_gb") for task in tasks if not registry.kind(task.kind).runs_program)
    memory_gb = max((limit + _SPARE_GB for limit in limits if limit), default=0)
    if (nodes := max((task.nodes for task in tasks), default=1)) == 1:
        return _resources(node, minutes, gpus, memory_gb)
    # `gpu` counts the whole job's cards, which Slurm may spread unevenly. `gres` counts each node's.
    of_type = f"{node.gpu}:" if node and node.gpu not in (None, ANY_GPU) else ""
    per_node: Resources = {"gres": f"gpu:{of_type}{gpus}"} if gpus else {"tasks": nodes}
    return _resources(node, minutes, 0, memory_gb) | per_node | {"nodes": nodes}


def of_conversion(node: Node | None) -> Resources:
    return _resources(node, node.max_minutes if node else None, 0, 0)


def _resources(node: Node | None, minutes: int | None, gpus: int, memory_gb: float) -> Resources:
    asked: Resources = {"gpu": gpus or None, "runtime": minutes, "mem_mb": math.ceil(1000 * (memory_gb or _SPARE_GB))}
    asked["nodes"] = 1
    if not (node and minutes):
        return asked
    if gpus and node.gpu and node.gpu != ANY_GPU:
        asked |= _of_type(node, gpus)
    return asked | {
        "mem_mb": math.ceil(1000 * max(node.memory_gb, memory_gb)),
        "runtime": min(minutes, node.max_minutes),
        "slurm_partition": node.partition,
        "constraint": node.constraint,
        "cpus_per_task": node.cores or _ALL_CORES,
    }


def _of_type(node: Node, count: int) -> Resources:
    if node.has_plain_gpu:
        return {"gpu_model": node.gpu}
    # The executor hands `gpu` to sbatch as it is. For its inner srun, which needs a number, it prefers `gpus`.
    return {"gpu": f"{node.gpu}:{count}", "gpus": count}


@dataclass
class RoundJob:
    after: list[str]
    place: int
    asks: Resources


@dataclass
class TableJob:
    after: list[str]
    is_waiting: bool
    digest: str


@dataclass
class Graph:
    rounds: dict[str, RoundJob]
    tables: dict[str, TableJob]
    conversions: list[str]
    # The graph of a later stage has none of these.
    report: str = ""
    is_local: bool = False
    conversions_ask: Resources = field(default_factory=dict)
