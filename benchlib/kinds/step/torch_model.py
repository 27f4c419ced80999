"""A torch model as a step runs it: with its loss and the spec's methods, and for a comparison without chance."""

import inspect
import re
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree

from benchlib.components import plugins, registry
from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.ml.contracts.compute import CHECKED_SAMPLES
from benchlib.ml.contracts.layers import Network
from benchlib.ml.models._networks import torch_module

# Of each sample. A copy of all the logits would be a visible part of a language model's step.
_KEPT_LOGITS = 4096
_RATE = re.compile("dropout|pdrop|drop_prob|drop_path|layerdrop|jitter_noise")
# So few that every precision holds them, and puts them on the same side of a usual rate.
_LEVELS = 16
# Odd, and near 2³² divided by the golden ratio, so its multiples spread evenly.
_STRIDE = 2_654_435_761


class Supervised(nn.Module):
    """A model together with its loss, so that one call makes the whole forward pass."""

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


def set_attention(model: nn.Module, name: str) -> None:
    if not (setters := list(_offered(model, "set_attn_implementation"))):
        raise Unsupported("your model has no method `set_attn_implementation`, so `attention` cannot reach it")
    for setter in setters:
        setter(name)


def set_checkpointing(model: nn.Module) -> None:
    if not (setters := list(_offered(model, "activation_checkpointing_enable", "gradient_checkpointing_enable"))):
        raise Unsupported("your model has no method `activation_checkpointing_enable` for benchlib to call")
    try:
        for setter in setters:
            setter()
    except ValueError as error:  # as transformers refuses
        raise Unsupported(str(error)) from None


def _offered(model: nn.Module, *names: str) -> Iterator[Callable[..., object]]:
    """The method of the outermost modules that have it."""
    if found := next((getattr(model, name) for name in names if hasattr(model, name)), None):
        yield found
    else:
        for child in model.children():
            yield from _offered(child, *names)


def _rates(module: nn.Module) -> Iterator[tuple[Any, str]]:
    """Each as its holder and its name. Many layers keep a plain number, or look into their config."""
    for layer in module.modules():
        if "Dropout" in type(layer).__name__ and getattr(layer, "p", None):
            yield layer, "p"
        for holder in (layer, getattr(layer, "config", None)):
            for name, value in getattr(holder, "__dict__", {}).items():
                if isinstance(value, float) and value and _RATE.search(name) and "keep" not in name:
                    yield holder, name


def has_dropout(module: nn.Module) -> bool:
    return any(_rates(module))


def switch_off_dropout(module: nn.Module) -> None:
    """No two implementations draw the same values, so a random step cannot be compared."""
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
