"""The user's function, and the arguments that it is called with."""

import inspect
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from functools import partial
from typing import Any

from benchlib.components import plugins, registry
from benchlib.core.contracts import Failure
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.kinds.function import FunctionKind, input_options
from benchlib.kinds.function.calling import Bound, Calls, EventLoop, first_call
from benchlib.kinds.function.reading import exact_digest
from benchlib.measure.inputs import InputMaker


@dataclass
class Inputs:
    args: tuple[Any, ...]
    keywords: dict[str, Any]
    # See `Subject.inputs`.
    number: int = 0

    def __post_init__(self) -> None:
        # Of their content when they were made.
        self.digest = self.digest_now()

    @property
    def values(self) -> list[Any]:
        return [*self.args, *self.keywords.values()]

    def digest_now(self) -> str:
        return exact_digest([*self.args, self.keywords])


class Subject:
    def __init__(self, task: Task) -> None:
        self._task = task
        function, options = self._variant(), plugins.arguments(options_of(task.settings, "function"))
        self.function: Callable[..., Any] = partial(function, **options) if options else function
        make = self._load("make_inputs") if task.settings["make_inputs"] else None
        for name, found in (("function", function), ("make_inputs", make)):
            if task.settings[name] and not callable(found):
                raise Failure(f"{task.settings[name]} is a {type(found).__name__}; let `{name}` name a function")
        given = plugins.arguments(input_options(task.settings))
        self._make = InputMaker(make, given, {}, [*FunctionKind.options, "repeats"]) if make else None
        self.loop = EventLoop()
        # The first call shows whether it must be awaited, and the places of the arguments that it changes.
        self._is_awaited, self.changed = False, list[int]()

    @property
    def is_fresh(self) -> bool:
        return bool(self.changed or (self._task.fresh_inputs and self._make))

    def seed(self) -> None:
        """Before a call whose result is kept, so that rivals that draw random numbers draw the same."""
        plugins.seed_libraries(self._task.seed)

    def inputs(self, number: int) -> Inputs:
        """Each number has a seed of its own, which is the same for all trials of a round."""
        return Inputs(*self._arguments(number), number)

    def _arguments(self, number: int) -> tuple[tuple[Any, ...], dict[str, Any]]:
        if not self._make:
            return (), {}
        plugins.seed_libraries(seed := self._task.seed + number)
        return self._make(seed, finished=self.loop.finished)

    def first_call(self, inputs: Inputs) -> tuple[Any, float]:
        """Its result and its seconds."""
        self._verify_arguments(inputs)
        call = _bound(self.function, inputs.args, inputs.keywords)
        self.seed()
        result, seconds, self._is_awaited = first_call(call, inspect.iscoroutinefunction(self.function), self.loop)
        return result, seconds

    def call(self, inputs: Inputs, function: Callable[..., Any] | None = None) -> Calls:
        """With `is_fresh`, each call gets new inputs like these."""
        if not self.is_fresh:
            return self.call_on(inputs, function)
        loop, called = self.loop if self._is_awaited else None, function or self.function
        return Calls(lambda: _bound(called, *self._arguments(inputs.number)), True, loop)

    def call_on(self, inputs: Inputs, function: Callable[..., Any] | None = None) -> Calls:
        """On these very inputs."""
        call = _bound(self.function if function is None else function, inputs.args, inputs.keywords)
        return Calls(lambda: call, False, self.loop if self._is_awaited else None)

    def _verify_arguments(self, inputs: Inputs) -> None:
        try:
            signature = inspect.signature(self.function, follow_wrapped=False)
        except (TypeError, ValueError):  # many built-in functions have none
            return
        try:
            signature.bind(*inputs.args, **inputs.keywords)
        except TypeError as error:
            fix = "let `make_inputs` return a tuple of its arguments, or a dict of its keywords"
            raise Failure(f"the function cannot take these inputs: {error}; {fix}") from None

    def _load(self, setting: str) -> Any:
        settings = self._task.settings
        reference = registry.plugin_reference("functions", settings[setting])
        return plugins.load(reference or settings[setting], settings, self._task.folder)

    def _variant(self) -> Any:
        found, variant = self._load("function"), self._task.settings["variant"]
        name = self._task.settings["function"]
        if not isinstance(found, Mapping):
            if variant is not None:
                raise Failure(f"`variant` picks from a dict of functions, and {name} is none; give yours another name")
            return found
        by_name = {str(key): key for key in found}
        if variant not in by_name:
            raise Failure(f"{name} is a dict of functions; set `variant` to one of {', '.join(by_name)}")
        return found[by_name[variant]]


def _bound(function: Callable[..., Any], args: tuple[Any, ...], keywords: dict[str, Any]) -> Bound:
    """With no Python frame of ours in it, unless JAX is there, which returns arrays that it has yet to compute."""
    call = partial(function, *args, **keywords) if args or keywords else function
    if not (finish := getattr(sys.modules.get("jax"), "block_until_ready", None)):
        return call

    async def finish_later() -> Any:
        return finish(await call())

    return finish_later if inspect.iscoroutinefunction(function) else lambda: finish(call())
