"""Taking chance out of a step. No two implementations draw the same values, so a random step cannot be compared."""

import re
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn

_RATE = re.compile("dropout|pdrop|drop_prob|drop_path|layerdrop|jitter_noise")
# So few that every precision holds them, and puts them on the same side of a usual rate.
_LEVELS = 16
# Odd, and near 2³² divided by the golden ratio, so its multiples spread evenly.
_STRIDE = 2_654_435_761


def _rates(module: nn.Module) -> Iterator[tuple[Any, str]]:
    """Each as its holder and its name. Many layers keep a plain number, or look into their config."""
    for layer in module.modules():
        if "Dropout" in type(layer).__name__ and getattr(layer, "p", None):
            yield layer, "p"
        for holder in (layer, getattr(layer, "config", None)):
            for name, value in getattr(holder, "__dict__", {}).items():
                if isinstance(value, float) and value and _RATE.search(name) and "keep" not in name:
                    yield holder, name


def is_in(module: nn.Module) -> bool:
    return any(_rates(module))


def switch_off(module: nn.Module) -> None:
    for holder, name in list(_rates(module)):
        setattr(holder, name, 0.0)


@contextmanager
def fixed_draws(device: str) -> Iterator[None]:
    """For what has no rate to set. Inside, torch's basic draws give a pattern that depends only on the shape.

    It replaces the device's kernels, so it also reaches compiled and scripted code, and passes that are run again.
    """
    kernels: dict[str, Any] = {
        "uniform_": lambda out, low=0, high=1, **_: out.copy_(low + (high - low) * _pattern(out)),
        "normal_": lambda out, mean=0, std=1, **_: out.copy_(mean + std * 2**0.5 * (2 * _pattern(out) - 1).erfinv()),
        "exponential_": lambda out, rate=1, **_: out.copy_(-_pattern(out).log() / rate),
        "random_.from": lambda out, low, high, **_: out.copy_((low + ((high or 2) - low) * _pattern(out)).floor()),
        "bernoulli_.float": _bernoulli,
        "bernoulli_.Tensor": _bernoulli,
        "native_dropout": _dropout,
    }
    with torch.library._scoped_library("aten", "IMPL") as library:  # the public class cannot be undone
        with warnings.catch_warnings(action="ignore"):  # that kernels are replaced
            for key in {"CPU", torch.device(device).type.upper()}:
                for name, kernel in kernels.items():
                    library.impl(name, kernel, key)
        yield


def _pattern(like: Tensor) -> Tensor:
    """Between 0 and 1. A single value is high, so that a layer which is dropped by chance stays."""
    places = torch.arange(like.numel(), device=like.device).view(like.shape)
    levels = (places * _STRIDE + 2**32 - 1) % 2**32 // (2**32 // _LEVELS)
    return (levels.float() + 0.5) / _LEVELS


def _bernoulli(out: Tensor, chance: Any = 0.5, **_: Any) -> Tensor:
    return out.copy_(1 - _pattern(out) < (chance.to(out.device) if torch.is_tensor(chance) else chance))


def _dropout(values: Tensor, rate: float, train: bool | None) -> tuple[Tensor, Tensor]:
    kept = 1 if train is False else 1 - rate
    mask = _bernoulli(torch.empty_like(values, dtype=torch.bool), kept)
    return values * mask / (kept or 1), mask
