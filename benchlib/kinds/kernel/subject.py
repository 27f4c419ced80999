"""A configuration's operation, from a built-in kernel, a problem's file or the user's own functions."""

import importlib
import sys
from collections.abc import Callable
from dataclasses import is_dataclass, replace
from functools import partial
from typing import Any

import torch
from torch import Tensor
from torch.utils import _pytree

from benchlib.components import plugins, registry
from benchlib.core.contracts import Failure
from benchlib.core.options import OWN_KERNEL
from benchlib.core.settings import Settings, options_of
from benchlib.core.tasks import Task
from benchlib.kinds.kernel import COMPILED, amount_in, is_problem, option_problems, own_operator
from benchlib.kinds.kernel.arguments import Arguments, converted, memory_of, tensors_of
from benchlib.measure.inputs import InputMaker, parameters_of, taken_by
from benchlib.ml import catalog
from benchlib.ml.contracts.compute import Operation
from benchlib.store.inputs import locate


def _maker(
    make: Callable[..., Any], offered: Settings, options: Settings, is_backward: bool
) -> Callable[[], Arguments]:
    """The user's `make_inputs`, whose tensors are brought to the trial's device and precision."""
    maker = InputMaker(make, options, offered, OWN_KERNEL, "kernel.")
    placer = _Placer(None if "dtype" in maker.named else offered["dtype"], offered["device"])

    def made() -> Arguments:
        found = Arguments(*maker(torch.initial_seed(), (tuple, list)))
        _make_walkable(found)
        found = placer.placed(found)
        has_chosen = any(tensor.requires_grad for tensor in found.tensors)
        for tensor in found.tensors:
            is_wanted = tensor.requires_grad if has_chosen else tensor.is_floating_point() or tensor.is_complex()
            tensor.requires_grad_(is_backward and is_wanted)
        return found

    return made


def _make_walkable(made: Arguments) -> None:
    for leaf in _pytree.tree_leaves(made):
        if is_dataclass(leaf) and not isinstance(leaf, type):
            torch.export.register_dataclass(type(leaf))
            _make_walkable(made)  # its fields are leaves now
            return
        if not isinstance(leaf, Tensor) and tensors_of(getattr(leaf, "__dict__", None)):
            raise Failure(
                f"make_inputs gave a {type(leaf).__name__}, whose tensors could be neither converted nor checked; "
                "put them in a tuple, a dict or a dataclass"
            )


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


def open_operation(task: Task, device: str) -> Operation:
    settings, options = task.settings, options_of(task.settings, "kernel")
    if is_problem(settings):
        operation = _problem(task, device)
    elif reference := registry.plugin_reference("kernels", settings["kernel"]):
        operation = _own_kernel(task, reference, device)
    else:
        kernel = catalog.kernel(settings["kernel"])
        operation = kernel.build(
            kernel.shrunk(options) if task.smoke else options, settings["direction"], settings["ranks"]
        )
        operation.reference = operation.reference or operation.function
    if settings["operator"] == COMPILED:
        # Sizes never change in a trial, and a backward pass on repeated inputs must keep its buffers.
        importlib.import_module("torch._functorch.config").donated_buffer = settings["fresh_inputs"]  # type: ignore[attr-defined]
        # With a generator of its own, the compiled code could not be held to its reference.
        importlib.import_module("torch._inductor.config").fallback_random = True  # type: ignore[attr-defined]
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
    options |= {"path": file, "candidate": candidate, "seed": task.seed, "vary_inputs": settings["vary_inputs"]}
    options |= {"dtype": getattr(torch, settings["precision"]), "device": device}
    return catalog.kernel(settings["kernel"]).build(options, settings["direction"], 1)


def _own_kernel(task: Task, name: str, device: str) -> Operation:
    settings, options = task.settings, plugins.arguments(options_of(task.settings, "kernel"))
    load = partial(plugins.load, settings=settings, folder=task.folder)
    function, shapes = load(name), list(map(tuple, options.get("shapes", ())))
    ours = {key: value for key, value in options.items() if key in OWN_KERNEL}
    for key in sorted(parameters_of(function).keys() & ours.keys()) if shapes else ():
        raise Failure(f"`{key}` is an option of benchlib's, so {name} does not get it; rename that parameter")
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
        found = count(**taken_by(count, offered | theirs))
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
