"""Did training change a model's weights, and alike on all ranks?"""

from collections.abc import Callable
from operator import eq
from typing import Any

from benchlib.core.contracts import Invalid


def verify_change(start: Any, ranks: list[Any], unchanged: str, equal: Callable[[Any, Any], bool] = eq) -> None:
    """`ranks` holds each rank's weights in the same form as `start`. `unchanged` is the message for no change."""
    if equal(ranks[0], start):
        raise Invalid(unchanged)
    if not all(equal(ranks[0], other) for other in ranks[1:]):
        raise Invalid("the ranks' weights differ, so their gradients were not shared")
