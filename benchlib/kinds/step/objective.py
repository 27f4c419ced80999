"""A torch model together with its loss, so that one call makes the whole forward pass."""

import inspect
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree

from benchlib.components import plugins, registry
from benchlib.core.contracts import Failure
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.ml.contracts.compute import CHECKED_SAMPLES
from benchlib.ml.contracts.layers import Network
from benchlib.ml.models._networks import torch_module

# Of each sample. A copy of all the logits would be a visible part of a language model's step.
_KEPT_LOGITS = 4096


class Supervised(nn.Module):
    def __init__(self, model: nn.Module, step: Callable[..., Any] | None, is_described: bool) -> None:
        super().__init__()
        self.model, self._step, self._is_described = model, step, is_described

    def forward(self, inputs: Tensor, targets: Tensor) -> tuple[Tensor, Tensor]:
        if self._step:
            return _from_step(self._step(self.model, inputs, targets))
        result = self.model(inputs)
        if _is_loss(_part(result, "loss")):
            return _with_logits(result)
        heads = [leaf for leaf in _pytree.tree_leaves(result) if isinstance(leaf, Tensor)]
        if not heads:
            raise Failure("the model gave no tensor; return one, or name your own loss as `step`")
        first, *others = heads
        total = sum((_loss(output, targets) for output in others), _loss(first, targets))
        return total, first if first.dim() else first[None]

    def layer_name(self, path: str) -> str:
        """For profiles. A described layer has the same name in all frameworks."""
        own = path.removeprefix("model.")
        return own.removesuffix(".cell").rpartition(".")[2] if self._is_described else own


class Keyed(nn.Module):
    """For batches that are dicts. The model computes its own loss."""

    def __init__(self, model: nn.Module, step: Callable[..., Any] | None, keys: Sequence[str]) -> None:
        super().__init__()
        self.model, self._step, self._keys = model, step, tuple(keys)
        self._takes_keywords = not step and _takes_keywords(model, keys)

    def forward(self, *parts: Tensor) -> tuple[Tensor, Tensor]:
        batch = dict(zip(self._keys, parts, strict=True))
        if self._step:
            return _from_step(self._step(self.model, batch))
        result = self.model(**batch) if self._takes_keywords else self.model(batch)
        if _is_loss(result):
            return result, result.reshape(1)
        if not _is_loss(_part(result, "loss")):
            fix = "give it labels and let it return one value as `loss`, or name your own loss as `step`"
            raise Failure(f"the model gave no loss for a batch of {', '.join(self._keys)}; {fix}")
        return _with_logits(result)

    def layer_name(self, path: str) -> str:
        return path.removeprefix("model.")


def _takes_keywords(model: nn.Module, keys: Sequence[str]) -> bool:
    signature = inspect.signature(model.forward)
    if _accepts(model.forward, **dict.fromkeys(keys)):
        return True
    if _accepts(model.forward, None) and not signature.parameters.keys() & set(keys):
        return False
    wanted = f"{', '.join(keys)} as keywords, or one dict of them"
    raise Failure(
        f"the model's forward takes ({', '.join(signature.parameters)}); let it take {wanted}, or name a `step`"
    )


def _accepts(function: Callable[..., Any], /, *arguments: None, **keywords: None) -> bool:
    try:
        inspect.signature(function).bind(*arguments, **keywords)
    except TypeError:
        return False
    return True


def _part(result: Any, name: str) -> Any:
    return result.get(name) if isinstance(result, Mapping) else getattr(result, name, None)


def _is_loss(value: Any) -> bool:
    return isinstance(value, Tensor) and value.numel() == 1


def _from_step(loss: Any) -> tuple[Tensor, Tensor]:
    if not _is_loss(loss):
        raise Failure("your `step` must return the loss, as a tensor of one value")
    return loss, loss.reshape(1)


def _with_logits(result: Any) -> tuple[Tensor, Tensor]:
    loss, logits = _part(result, "loss"), _part(result, "logits")
    if not (isinstance(logits, Tensor) and logits.dim() > 1):
        return loss, loss.reshape(1)
    flat = logits.detach()[:CHECKED_SAMPLES].flatten(1)
    return loss, flat[:, :: flat.shape[1] // _KEPT_LOGITS | 1].clone()


def _loss(outputs: Tensor, targets: Tensor) -> Tensor:
    if outputs.shape[:-1] == targets.shape and outputs.shape[-1] > 1 and not targets.is_floating_point():
        return nn.functional.cross_entropy(outputs.flatten(0, -2), targets.flatten().long())
    return (outputs.float() - (targets if targets.shape == outputs.shape else 0)).square().mean()


def supervised(model: nn.Module, task: Task, is_described: bool = False, keys: Sequence[str] = ()) -> nn.Module:
    name = task.settings["step"]
    step = plugins.load(name, task.settings, task.folder) if name else None
    arguments = ("model", "batch") if keys else ("model", "inputs", "targets")
    if step and not _accepts(step, *(None for _ in arguments)):
        raise Failure(f"{name} must take ({', '.join(arguments)}) and return the loss; benchlib updates")
    return Keyed(model, step, keys) if keys else Supervised(model, step, is_described)


def described(network: Network, weights: Iterator[Any]) -> nn.Module:
    module = torch_module(network)
    for parameter, values in zip(module.parameters(), weights, strict=True):
        parameter.detach().copy_(torch.from_numpy(values).view_as(parameter))
    return module


def own_model(task: Task, side: int | None) -> nn.Module:
    """It keeps its own defaults for what the spec does not say."""
    settings = task.settings
    offered = dict.fromkeys(("classes", "num_classes"), settings["classes"]) | {"image_size": side}
    offered["sequence_length"] = settings["sequence_length"]
    reference = registry.plugin_reference("models", settings["model"]) or ""
    model = plugins.made(reference, options_of(settings, "model"), settings, task.folder, **plugins.arguments(offered))
    if not (isinstance(model, nn.Module) and list(model.parameters())):
        raise Failure(f"{reference} gave no torch module with weights; if it takes arguments, give them in the spec")
    return model
