"""RMSprop."""

from benchlib.optimizers._adaptive import Adaptive


class RMSprop(Adaptive):
    summary = "RMSprop, without momentum."


COMPONENT = RMSprop()
