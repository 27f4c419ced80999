"""What a `target` stands for."""

import re
from dataclasses import dataclass

_GPU = re.compile(r"(?:cuda|gpu)(?:[: ]? ?(\d{1,4}))?|(\d{1,4})")

ANY_GPU = "any"


@dataclass(frozen=True)
class Node:
    """What a profile asks a cluster for. Its fields are the keys of a target in targets.yaml."""

    partition: str | None = None
    constraint: str | None = None
    gpu: str | None = None
    cores: int | None = None
    memory_gb: float = 8
    max_minutes: int = 240


def device_of(target: str) -> str | None:
    """cpu, cuda or cuda:N; None for any other name."""
    if not (found := _GPU.fullmatch(target.lower())):
        return "cpu" if target.lower() == "cpu" else None
    index = found[1] or found[2]
    return f"cuda:{int(index)}" if index else "cuda"


def first_gpu(device: str) -> int:
    return int(device.partition(":")[2] or 0)
