"""RMSprop."""

from benchlib.components.optimizers._adaptive import Adaptive


class RMSprop(Adaptive):
    summary = "RMSprop, without momentum."


COMPONENT = RMSprop()
