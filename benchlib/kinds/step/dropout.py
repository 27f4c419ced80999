"""Switching dropout off. No two implementations drop the same values, so a step with it cannot be compared."""

import re
from collections.abc import Iterator
from typing import Any

from torch import nn

_RATE = re.compile("dropout|pdrop|drop_prob|drop_path|layerdrop|jitter_noise")


def _rates(module: nn.Module) -> Iterator[tuple[Any, str]]:
    """Each as its holder and its name. Many layers keep a plain number, or look into their config."""
    for layer in module.modules():
        if "Dropout" in type(layer).__name__ and getattr(layer, "p", None):
            yield layer, "p"
        for holder in (layer, getattr(layer, "config", None)):
            for name, value in getattr(holder, "__dict__", {}).items():
                if isinstance(value, float) and value and _RATE.search(name):
                    yield holder, name


def is_in(module: nn.Module) -> bool:
    return any(_rates(module))


def switch_off(module: nn.Module) -> None:
    for holder, name in list(_rates(module)):
        setattr(holder, name, 0.0)
