"""The user's `make_inputs`, whose tensors are brought to the trial's device and precision."""

import difflib
import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import is_dataclass
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from benchlib.components import plugins
from benchlib.core.contracts import Failure
from benchlib.core.options import OWN_KERNEL
from benchlib.core.settings import Settings
from benchlib.kinds.kernel.arguments import Arguments, converted, memory_of, tensors_of


def maker(make: Callable[..., Any], offered: Settings, options: Settings, is_backward: bool) -> Callable[[], Arguments]:
    named = parameters_of(make)
    for name in sorted(options.keys() - taken_by(make, options).keys()):
        close = difflib.get_close_matches(name, [*named, *OWN_KERNEL], n=1)
        fix = f"did you mean {close[0]}?" if close else "add that parameter, or remove the option"
        raise Failure(f"`kernel.{name}` goes to make_inputs, which does not take it; {fix}")
    given = {name: value for name, value in offered.items() if name in named} | options
    placer = _Placer(None if "dtype" in named else offered["dtype"], offered["device"])

    def made() -> Arguments:
        found = placer.placed(_arguments(make(**({"seed": torch.initial_seed()} if "seed" in named else {}) | given)))
        has_chosen = any(tensor.requires_grad for tensor in found.tensors)
        for tensor in found.tensors:
            is_wanted = tensor.requires_grad if has_chosen else tensor.is_floating_point() or tensor.is_complex()
            tensor.requires_grad_(is_backward and is_wanted)
        return found

    return made


def parameters_of(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    with suppress(TypeError, ValueError):  # torch's built-in functions have no signature
        return plugins.parameters(function)
    return {}


def taken_by(function: Callable[..., Any], options: Settings) -> Settings:
    named = parameters_of(function)
    takes_all = any(parameter.kind == parameter.VAR_KEYWORD for parameter in named.values())
    return {name: value for name, value in options.items() if takes_all or name in named}


def _arguments(made: Any) -> Arguments:
    if made is None:
        raise Failure("make_inputs returned nothing; return a tuple of the arguments")
    for leaf in _pytree.tree_leaves(made):
        if is_dataclass(leaf) and not isinstance(leaf, type):
            torch.export.register_dataclass(type(leaf))
            return _arguments(made)
        if not isinstance(leaf, Tensor) and tensors_of(getattr(leaf, "__dict__", None)):
            raise Failure(
                f"make_inputs gave a {type(leaf).__name__}, whose tensors could be neither converted nor checked; "
                "put them in a tuple, a dict or a dataclass"
            )
    if type(made) is dict and all(isinstance(key, str) for key in made):
        return Arguments((), made)
    return Arguments(made if type(made) in (tuple, list) else [made], {})


class _Placer:
    """A table that `make_inputs` keeps from call to call is converted once."""

    def __init__(self, dtype: torch.dtype | None, device: str) -> None:
        self._dtype, self._device = dtype, device
        # Each holds on to its original, so that no other tensor can come to lie at its address.
        self._last: dict[object, tuple[Tensor, Tensor]] = {}

    def placed(self, given: Arguments) -> Arguments:
        before, self._last = self._last, {}

        def place(tensor: Tensor) -> Tensor:
            wanted = self._dtype if self._dtype and tensor.dtype == torch.float32 else tensor.dtype
            if (tensor.dtype, str(tensor.device)) == (wanted, self._device):
                return tensor
            strides = tensor.layout == torch.strided and tensor.stride()
            key = memory_of(tensor).data_ptr(), tensor._version, tensor.shape, strides, tensor.dtype
            self._last[key] = before.get(key) or (tensor, converted(tensor, wanted, self._device))
            return self._last[key][1].detach()

        return given.mapped(place)
