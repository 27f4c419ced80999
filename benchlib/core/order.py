"""The order of trials within a round."""

import random


def shuffled_order(count: int, seed: str, repeat: int) -> list[int]:
    """A seeded shuffle. Every second round runs the one before it backwards.

    Independent shuffles would put the same one of two configurations first in all of five rounds
    once in sixteen specs, and any cost of going first would then look like a real difference.
    """
    pair, backwards = divmod(repeat - 1, 2)
    order = random.Random(f"{seed}/{pair}").sample(range(count), count)
    return order[::-1] if backwards else order
