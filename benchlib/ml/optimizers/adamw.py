"""AdamW."""

from benchlib.ml.optimizers._torch import TorchOptimizer


class AdamW(TorchOptimizer):
    summary = "Adam with decoupled weight decay."


COMPONENT = AdamW()
