"""RMSprop."""

from benchlib.ml.optimizers._torch import TorchOptimizer


class RMSprop(TorchOptimizer):
    summary = "RMSprop, without momentum."


COMPONENT = RMSprop()
