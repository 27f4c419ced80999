"""Calling the user's `make_inputs`."""

import inspect
from collections.abc import Callable, Iterable
from contextlib import suppress
from typing import Any

from benchlib.components import plugins
from benchlib.core.contracts import Failure
from benchlib.core.settings import Settings
from benchlib.core.text import did_you_mean


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    """Many built-in functions have no signature, and may take anything."""
    with suppress(TypeError, ValueError):
        return plugins.parameters(function)
    return {"**": inspect.Parameter("options", inspect.Parameter.VAR_KEYWORD)}


def taken_by(function: Callable[..., Any], options: Settings) -> Settings:
    named = parameters_of(function)
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in named.values())
    return {name: value for name, value in options.items() if takes_all or name in named}


class InputMaker:
    """It must take all `options`, and gets its seed and those of `offered` only if it names them."""

    def __init__(
        self, make: Callable[..., Any], options: Settings, offered: Settings, settings: Iterable[str], prefix: str = ""
    ) -> None:
        """`settings` are what a stray option may have meant, and `prefix` is how a spec begins an option's name."""
        self._make, self.named = make, parameters_of(make)
        for name in sorted(options.keys() - taken_by(make, options).keys()):
            fix = did_you_mean(name, [*self.named, *settings]) or "add that parameter, or remove the setting"
            raise Failure(f"`{prefix}{name}` is no setting, and make_inputs does not take it; {fix}")
        self._given = {name: value for name, value in offered.items() if name in self.named} | options

    def __call__(
        self, seed: int, unpacked: tuple[type, ...] = (tuple,), finished: Callable[[Any], Any] = lambda made: made
    ) -> tuple[tuple[Any, ...], dict[str, Any]]:
        """The arguments and keywords of one call. Only a result of the `unpacked` types is several arguments."""
        made = finished(self._make(**({"seed": seed} if "seed" in self.named else {}) | self._given))
        if made is None:
            raise Failure("make_inputs returned nothing; return a tuple of the arguments")
        if type(made) is dict and all(isinstance(key, str) for key in made):
            return (), made
        return tuple(made) if type(made) in unpacked else (made,), {}
