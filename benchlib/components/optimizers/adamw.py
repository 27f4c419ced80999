"""AdamW."""

from benchlib.components.optimizers._torch import TorchOptimizer


class AdamW(TorchOptimizer):
    summary = "Adam with decoupled weight decay."


COMPONENT = AdamW()
