"""Adam."""

from benchlib.ml.contracts.loading import Optimizer


class Adam(Optimizer):
    summary = "Adam, with weight decay added to the gradient."


COMPONENT = Adam()
