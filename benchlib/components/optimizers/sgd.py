"""Stochastic gradient descent."""

from collections.abc import Iterable
from typing import Any, ClassVar

from benchlib.core.loading import Optimizer
from benchlib.core.options import FLAG, FRACTION, Option
from benchlib.core.settings import Settings


class Sgd(Optimizer):
    summary = "Stochastic gradient descent, with momentum."
    learning_rate = 0.05
    options: ClassVar = {
        "momentum": Option(FRACTION, "0 turns it off.", 0.9),
        "nesterov": Option(FLAG, "Use Nesterov's momentum.", False),
    }

    def build(self, parameters: Iterable[Any], options: Settings) -> Any:
        import torch

        return torch.optim.SGD(parameters, **options)


COMPONENT = Sgd()
