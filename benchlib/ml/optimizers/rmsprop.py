"""RMSprop."""

from benchlib.ml.contracts.loading import Optimizer


class RMSprop(Optimizer):
    summary = "RMSprop, without momentum."


COMPONENT = RMSprop()
