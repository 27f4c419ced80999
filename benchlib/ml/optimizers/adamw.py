"""AdamW."""

from benchlib.ml.contracts.loading import Optimizer


class AdamW(Optimizer):
    summary = "Adam with decoupled weight decay."


COMPONENT = AdamW()
