"""What a `target` stands for, whichever device that is."""

import re
from dataclasses import dataclass

from benchlib.core.settings import Settings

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
