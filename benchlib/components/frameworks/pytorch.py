"""PyTorch, one operator at a time."""

from typing import ClassVar

from benchlib.core.compute import Framework, Job, Trainer


class PyTorch(Framework):
    summary = "PyTorch's eager mode."
    libraries = ("torch",)
    is_torch = True
    compiles: ClassVar[bool] = False
    front_end = "torch.nn, in eager mode"

    def open(self, job: Job, device: str, threads: int) -> Trainer:
        from benchlib.components.frameworks._torch import TorchTrainer

        return TorchTrainer(job, device, self.compiles)


COMPONENT = PyTorch()
