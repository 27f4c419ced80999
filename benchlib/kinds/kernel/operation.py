"""A configuration's operation, from a built-in kernel, a problem's file or the user's own functions."""

import difflib
import importlib
import inspect
import sys
from collections.abc import Callable, Sequence
from contextlib import suppress
from dataclasses import replace
from functools import partial
from typing import Any

import torch
from torch import Tensor

from benchlib.components import plugins, registry
from benchlib.core.compute import Operation
from benchlib.core.contracts import Failure
from benchlib.core.options import OWN_KERNEL
from benchlib.core.settings import Settings, options_of
from benchlib.core.tasks import Task
from benchlib.kinds.kernel import COMPILED, amount_in, is_problem, option_problems, own_operator
from benchlib.kinds.kernel.arguments import Arguments, converted
from benchlib.store.inputs import locate

# A spec with `shapes` may have had options of these names for its own function.
_YIELDED = ("bytes", "outputs", "make_inputs")


def open_operation(task: Task, device: str) -> Operation:
    settings, options = task.settings, options_of(task.settings, "kernel")
    if is_problem(settings):
        operation = _problem(task, device)
    elif reference := registry.plugin_reference("kernels", settings["kernel"]):
        operation = _own_kernel(task, reference, device)
    else:
        kernel = registry.kernel(settings["kernel"])
        operation = kernel.build(
            kernel.shrunk(options) if task.smoke else options, settings["direction"], settings["ranks"]
        )
        operation.reference = operation.reference or operation.function
    if settings["operator"] == COMPILED:
        # Sizes never change in a trial, and a backward pass on repeated inputs must keep its buffers.
        importlib.import_module("torch._functorch.config").donated_buffer = settings["fresh_inputs"]  # type: ignore[attr-defined]
        function = torch.compile(operation.function, dynamic=False)
    elif (operator := own_operator(settings)) and not is_problem(settings):
        function = plugins.load(operator, settings, task.folder)
    else:
        return operation
    return replace(operation, function=function, reference=operation.reference or operation.function)


def _problem(task: Task, device: str) -> Operation:
    settings, options = task.settings, options_of(task.settings, "kernel")
    file, operator = locate(options["path"], task.folder), own_operator(settings)
    for reference in filter(None, [f"{file}:Model", operator]):
        sys.path[:0] = map(str, plugins.search_path(reference, settings, task.folder))
    candidate = operator and (plugins.plugin_file(operator, settings, task.folder), operator.rpartition(":")[2])
    options |= {"path": file, "candidate": candidate, "seed": task.seed}
    options |= {"dtype": getattr(torch, settings["precision"]), "device": device}
    return registry.kernel(settings["kernel"]).build(options, settings["direction"], 1)


def _own_kernel(task: Task, name: str, device: str) -> Operation:
    settings, options = task.settings, plugins.arguments(options_of(task.settings, "kernel"))
    load = partial(plugins.load, settings=settings, folder=task.folder)
    function, shapes = load(name), list(map(tuple, options.get("shapes", ())))
    yielded = _parameters(function).keys() & _YIELDED if shapes else set()
    ours = {key: value for key, value in options.items() if key in OWN_KERNEL and key not in yielded}
    theirs = {key: value for key, value in options.items() if key not in ours}
    for _, problem in option_problems(ours):
        raise Failure(problem)
    reference = "reference" in ours and load(ours["reference"])
    if shapes and theirs:
        function, reference = partial(function, **theirs), reference and partial(reference, **theirs)
    offered = {"dtype": getattr(torch, settings["precision"]), "device": device} | (
        {"shapes": shapes} if shapes else {}
    )
    is_backward = settings["direction"] == "backward"

    def amount(key: str) -> float | None:
        if key not in ours or amount_in(ours[key]):
            return amount_in(ours.get(key))
        count = load(ours[key])
        found = count(**_taken(count, offered | theirs))
        if not amount_in(found):
            raise Failure(f"{ours[key]} gave {found!r}; let it return the {key} of one call, as a number above 0")
        return amount_in(found)

    return Operation(
        function,
        shapes,
        amount("flops"),
        reference or None,
        gradients=range(len(shapes) or 1) if is_backward else (),
        bytes_moved=amount("bytes"),
        make_inputs=None if shapes else _maker(load(ours["make_inputs"]), offered, theirs, is_backward),
        outputs=ours.get("outputs", ()),
    )


def _maker(
    make: Callable[..., Any], offered: Settings, options: Settings, is_backward: bool
) -> Callable[[], tuple[Sequence[Any], dict[str, Any]]]:
    for name in sorted(options.keys() - _taken(make, options).keys()):
        close = difflib.get_close_matches(name, [*_parameters(make), *OWN_KERNEL], n=1)
        fix = f"did you mean {close[0]}?" if close else "add that parameter, or remove the option"
        raise Failure(f"`kernel.{name}` goes to make_inputs, which does not take it; {fix}")
    named = _parameters(make)
    given = {name: value for name, value in offered.items() if name in named} | options
    dtype = None if "dtype" in named else offered["dtype"]

    def made() -> Arguments:
        if (values := make(**({"seed": torch.initial_seed()} if "seed" in named else {}) | given)) is None:
            raise Failure("make_inputs returned nothing; return a tuple of the arguments")
        is_keywords = type(values) is dict and all(isinstance(key, str) for key in values)
        found = (
            Arguments((), values)
            if is_keywords
            else Arguments(values if type(values) in (tuple, list) else [values], {})
        )
        found = found.mapped(partial(_placed, dtype, offered["device"]))
        has_chosen = any(each.requires_grad for each in found.tensors)
        for each in found.tensors:
            each.requires_grad_(is_backward and (each.requires_grad if has_chosen else each.is_floating_point()))
        return found

    return made


def _placed(dtype: torch.dtype | None, device: str, tensor: Tensor) -> Tensor:
    """A tensor of torch's default type takes the trial's precision."""
    wanted = dtype if dtype and tensor.dtype == torch.float32 else tensor.dtype
    return tensor if (tensor.dtype, str(tensor.device)) == (wanted, device) else converted(tensor, wanted, device)


def _parameters(function: Callable[..., Any]) -> dict[str, inspect.Parameter]:
    with suppress(TypeError, ValueError):  # torch's built-in functions have no signature
        return plugins.parameters(function)
    return {}


def _taken(function: Callable[..., Any], options: Settings) -> Settings:
    named = _parameters(function)
    takes_all = any(each.kind == each.VAR_KEYWORD for each in named.values())
    return {name: value for name, value in options.items() if takes_all or name in named}
