"""Adam."""

from benchlib.components.optimizers._adaptive import Adaptive


class Adam(Adaptive):
    summary = "Adam, with weight decay added to the gradient."


COMPONENT = Adam()
