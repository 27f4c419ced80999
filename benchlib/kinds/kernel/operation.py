"""A configuration's operation: its inputs, and the call that is timed."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from functools import partial
from typing import Any, cast

import torch
from torch import Tensor
from torch.utils import _pytree, dlpack  # torch has no public way to walk the containers that libraries register

from benchlib.components import plugins, registry
from benchlib.core.compute import Operation
from benchlib.core.contracts import Failure, Invalid
from benchlib.core.options import OWN_KERNEL
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.kinds.kernel import own_operator
from benchlib.trial.counting import counted_flops


def open_operation(task: Task) -> Operation:
    settings, options = task.settings, options_of(task.settings, "kernel")
    if reference := registry.plugin_reference("kernels", settings["kernel"]):
        operation = _own_kernel(task, reference)
    else:
        kernel = registry.kernel(settings["kernel"])
        operation = kernel.build(
            kernel.shrunk(options) if task.smoke else options, settings["direction"], settings["ranks"]
        )
        operation.reference = operation.reference or operation.function
    if operator := own_operator(settings):
        function = plugins.load(operator, settings, task.folder)
        operation = replace(operation, function=function, reference=operation.reference or operation.function)
    return operation


def _own_kernel(task: Task, name: str) -> Operation:
    options = options_of(task.settings, "kernel")
    passed = plugins.arguments({key: value for key, value in options.items() if key not in OWN_KERNEL})

    def loaded(reference: str) -> Callable[..., Any]:
        function: Callable[..., Any] = plugins.load(reference, task.settings, task.folder)
        return partial(function, **passed) if passed else function

    shapes = list(map(tuple, options["shapes"]))
    gradients = range(len(shapes)) if task.settings["direction"] == "backward" else ()
    reference = options["reference"] and loaded(options["reference"])
    return Operation(loaded(name), shapes, options["flops"], reference, gradients=gradients)


def make_inputs(operation: Operation, precision: str, device: str) -> list[Tensor]:
    inputs = []
    for place, shape in enumerate(operation.shapes):
        turned = place in operation.transposed
        values = torch.empty(shape[::-1] if turned else shape, dtype=getattr(torch, precision), device=device)
        inputs.append((values.T if turned else values).requires_grad_(place in operation.gradients))
    refill(operation, inputs)
    return inputs


def refill(operation: Operation, inputs: Sequence[Tensor]) -> None:
    for values, spread in zip(inputs, operation.spreads or [1] * len(inputs), strict=True):
        values.detach().normal_(0, spread)


def make_call(function: Callable[..., Any], inputs: Sequence[Tensor]) -> Callable[[], Any]:
    """For a backward pass the forward one is made now, and only the gradients are left to time."""
    if not (wanted := [each for each in inputs if each.requires_grad]):
        return partial(function, *inputs)
    outputs = function(*inputs)
    if not (isinstance(outputs, Tensor) and outputs.requires_grad):
        raise Invalid("a backward pass needs one tensor that autograd can follow; return that, or time `forward`")
    # Values that every precision holds exactly, so that the reference meets the same.
    upstream = torch.randn(outputs.shape, generator=torch.Generator().manual_seed(0)).mul(8).round().div(8)
    return partial(torch.autograd.grad, outputs, wanted, upstream.to(outputs), retain_graph=True)


def awaited(call: Callable[[], Any], result: Any) -> Callable[[], Any]:
    """JAX hands back arrays that it has yet to compute."""
    if not any(hasattr(each, "block_until_ready") for each in _pytree.tree_leaves(result)):
        return call
    import jax

    return lambda: jax.block_until_ready(call())


def tensors_in(result: Any) -> list[Tensor]:
    parts = _pytree.tree_leaves(result)
    if not parts or not all(hasattr(each, "__dlpack__") for each in parts):
        raise Invalid(f"the operator gave a {type(result).__name__}; return a tensor or array, or several")
    return [each.detach() if isinstance(each, Tensor) else dlpack.from_dlpack(each) for each in parts]


def bytes_moved(operation: Operation, inputs: Sequence[Tensor], call: Callable[[], Any], result: Any) -> int:
    """The least that a call reads and writes. A backward pass also reads the gradient of the outputs."""
    read = [each for place, each in enumerate(inputs) if place not in operation.unread]
    upstream = cast("partial[Any]", call).args[-1:] if operation.gradients else ()
    return sum(each.nbytes for each in [*read, *upstream, *tensors_in(result)])


def flops_of(operation: Operation, inputs: Sequence[Tensor]) -> float:
    flops = operation.flops or counted_flops(make_call(operation.reference or operation.function, inputs))
    if not flops:
        raise Failure("torch counts no matrix product or convolution in it; give the kernel its `flops` for one call")
    return flops
