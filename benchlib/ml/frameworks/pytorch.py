"""PyTorch, one operator at a time."""

from typing import ClassVar

from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Framework, Job, Trainer


def is_sharded(settings: Settings) -> bool:
    return bool(settings["parallel"] == "fsdp" and settings["ranks"] > 1)


class PyTorch(Framework):
    summary = "PyTorch's eager mode."
    libraries = ("torch",)
    is_torch = True
    compiles: ClassVar[bool] = False
    front_end = "torch.nn, in eager mode"

    def open(self, job: Job, device: str, threads: int) -> Trainer:
        from benchlib.ml.frameworks._torch import TorchTrainer

        if is_sharded(job.settings):
            from benchlib.ml.frameworks._sharding import ShardedTrainer

            return ShardedTrainer(job, device, self.compiles)
        return TorchTrainer(job, device, self.compiles)


COMPONENT = PyTorch()
