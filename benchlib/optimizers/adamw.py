"""AdamW."""

from benchlib.optimizers._adaptive import Adaptive


class AdamW(Adaptive):
    summary = "Adam with decoupled weight decay."


COMPONENT = AdamW()
