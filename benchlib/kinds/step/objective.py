"""A torch model together with its loss, so that one call makes the whole forward pass."""

import inspect
from collections.abc import Callable, Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree

from benchlib.components import plugins, registry
from benchlib.components.models._torch_layers import torch_module
from benchlib.core.contracts import Failure
from benchlib.core.layers import Network
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task


class Supervised(nn.Module):
    def __init__(self, model: nn.Module, step: Callable[..., Any] | None, is_described: bool) -> None:
        super().__init__()
        self.model, self._step, self._is_described = model, step, is_described

    def forward(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self._step:
            loss = self._step(self.model, inputs, targets)
            if not (isinstance(loss, Tensor) and loss.numel() == 1):
                raise Failure("your `step` must return the loss, as a tensor of one value")
            return loss, loss.reshape(1)
        heads = [each for each in _pytree.tree_leaves(self.model(inputs)) if isinstance(each, Tensor)]
        if not heads:
            raise Failure("the model gave no tensor; return one, or name your own loss as `step`")
        first, *others = heads
        total = sum((_loss(each, targets) for each in others), _loss(first, targets))
        return total, first if first.dim() else first[None]

    def layer_name(self, path: str) -> str:
        """For profiles. A described layer has the same name in all frameworks."""
        own = path.removeprefix("model.")
        return own.removesuffix(".cell").rpartition(".")[2] if self._is_described else own


def _loss(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.shape[:-1] == targets.shape and outputs.shape[-1] > 1 and not targets.is_floating_point():
        return nn.functional.cross_entropy(outputs.flatten(0, -2), targets.flatten().long())
    return (outputs.float() - (targets if targets.shape == outputs.shape else 0)).square().mean()


def supervised(model: nn.Module, task: Task, is_described: bool = False) -> nn.Module:
    name = task.settings["step"]
    step = plugins.load(name, task.settings, task.folder) if name else None
    try:
        step and inspect.signature(step).bind(None, None, None)
    except TypeError:
        raise Failure(f"{name} must take (model, inputs, targets) and return the loss; benchlib updates") from None
    return Supervised(model, step, is_described)


def described(network: Network, weights: Iterator[Any]) -> nn.Module:
    module = torch_module(network)
    for parameter, values in zip(module.parameters(), weights, strict=True):
        parameter.detach().copy_(torch.from_numpy(values).view_as(parameter))
    return module


def own_model(task: Task, side: int | None) -> nn.Module:
    """It keeps its own defaults for what the spec does not say."""
    settings = task.settings
    offered = dict.fromkeys(("classes", "num_classes"), settings["classes"]) | {"image_size": side}
    reference = registry.plugin_reference("models", settings["model"]) or ""
    model = plugins.made(reference, options_of(settings, "model"), settings, task.folder, **plugins.arguments(offered))
    if not (isinstance(model, nn.Module) and list(model.parameters())):
        raise Failure(f"{reference} gave no torch module with weights; if it takes arguments, give them in the spec")
    return model
