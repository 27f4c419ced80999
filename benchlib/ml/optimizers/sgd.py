"""Stochastic gradient descent."""

from typing import ClassVar

from benchlib.core.options import FLAG, FRACTION, Option
from benchlib.ml.contracts.loading import Optimizer


class SGD(Optimizer):
    summary = "Stochastic gradient descent, with momentum."
    learning_rate = 0.05
    options: ClassVar = {
        "momentum": Option(FRACTION, "0 turns it off.", 0.9),
        "nesterov": Option(FLAG, "Use Nesterov's momentum.", False),
        **Optimizer.options,
    }


COMPONENT = SGD()
