"""The optimizers that torch brings."""

from collections.abc import Iterable
from typing import Any

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Optimizer


class TorchOptimizer(Optimizer):
    """A subclass has the name of torch's class."""

    learning_rate = 0.001

    def build(self, parameters: Iterable[Any], options: Settings) -> Any:
        import torch

        return getattr(torch.optim, type(self).__name__)(parameters, **options)
