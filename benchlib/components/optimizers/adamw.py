"""AdamW."""

from benchlib.components.optimizers._adaptive import Adaptive


class AdamW(Adaptive):
    summary = "Adam with decoupled weight decay."


COMPONENT = AdamW()
