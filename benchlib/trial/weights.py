"""Did training change a model's weights, and alike on all ranks?"""

from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.trial.ranks import Group


class WeightWatch:
    """Made before the first step."""

    def __init__(self, module: Any, group: Group) -> None:
        self._module, self._group = module, group
        self._initial = self._sums()

    def verify(self) -> None:
        """On all ranks together."""
        first, *others = self._group.gather(self._sums())
        if first == self._initial:
            raise Invalid("the model's weights did not change")
        if any(each != first for each in others):
            raise Invalid("the ranks' weights differ, so their gradients were not shared")

    def _sums(self) -> list[float]:
        return [float(each.detach().double().abs().sum()) for each in self._module.parameters()]
