"""Adam."""

from benchlib.ml.optimizers._torch import TorchOptimizer


class Adam(TorchOptimizer):
    summary = "Adam, with weight decay added to the gradient."


COMPONENT = Adam()
