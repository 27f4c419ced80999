"""What a `target` stands for, whichever device that is, and over how many nodes it spreads."""

import json
import re
from collections.abc import Iterator
from dataclasses import dataclass
from typing import NamedTuple

from benchlib.core.options import Option, whole
from benchlib.core.settings import Settings

ANY_GPU = "any"

# The setting `nodes`, which spreads a trial's ranks over a cluster.
NODES = Option(whole(1, 256), "A cluster's nodes, which take equal shares of the ranks. Default: 1.")
# Tells a trial's process its Place.
PLACE_VARIABLE = "BENCHLIB_NODE"
# The series with the seconds that each rank spent on its own work, without waiting for the others.
RANK_SECONDS = "rank_seconds"
# Each rate with the metric that holds the most of it that the machine does.
PEAKS = {"tflops": "peak_tflops", "gb_per_s": "peak_gb_per_s"}
SHARES_OF_PEAKS = ("utilisation", "roofline_share")


@dataclass(frozen=True)
class Node:
    """What a profile asks a cluster for. Its fields are the keys of a target in targets.yaml."""

    partition: str | None = None
    constraint: str | None = None
    gpu: str | None = None
    cores: int | None = None
    memory_gb: float = 8
    max_minutes: int = 240

    @property
    def has_plain_gpu(self) -> bool:
        """Snakemake's executor takes no other names as `gpu_model` or `gres`."""
        return bool(re.fullmatch(r"[\w.]+", self.gpu or ""))


def rounding_of(settings: Settings) -> str:
    """The precision whose tolerance applies. TF32 has float16's ten bits."""
    is_tf32 = settings["tf32"] and settings["precision"] == "float32" and settings["target"] != "cpu"
    return "float16" if is_tf32 else str(settings["precision"])


def first_gpu(device: str) -> int:
    return int(device.partition(":")[2] or 0)


class Place(NamedTuple):
    node: int = 0
    nodes: int = 1
    # A folder that all nodes see.
    meeting: str = ""

    @property
    def text(self) -> str:
        return json.dumps(self)

    @classmethod
    def read(cls, text: str | None) -> "Place":
        return cls(*json.loads(text or "[]"))


def node_count(settings: Settings) -> int:
    return int(settings.get("nodes") or 1)


def with_ranks(settings: Settings, written: set[str]) -> Settings:
    """One on each node, unless the spec says how many."""
    return settings | {"ranks": settings["nodes"]} if node_count(settings) > 1 and "ranks" not in written else settings


def node_problems(settings: Settings) -> Iterator[tuple[str, str]]:
    if (ranks := settings["ranks"] or 1) % (nodes := node_count(settings)):
        yield "nodes", f"{nodes} nodes cannot share `ranks: {ranks}`; it counts all ranks, so make it a multiple"


def shares_of_peaks(metrics: dict[str, float]) -> dict[str, float]:
    """The share of the compute peak that a trial reached, and the larger share of the two peaks."""
    shares = {rate: metrics[rate] / metrics[peak] for rate, peak in PEAKS.items() if {rate, peak} <= metrics.keys()}
    utilisation = {"utilisation": shares["tflops"]} if "tflops" in shares else {}
    return utilisation | {"roofline_share": max(shares.values(), default=0)}
