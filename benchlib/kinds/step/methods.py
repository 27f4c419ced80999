"""`attention`, `activation_checkpointing` and `micro_batches`: applying them, and seeing that they are in force."""

import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from torch import nn

from benchlib.core.contracts import Invalid, Unsupported
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome
from benchlib.kinds.step.language_settings import is_hub_language_model
from benchlib.ml.frameworks._compile_modes import uses_graphs

# By the operators that show them. Eager attention has none of its own.
_ATTENTIONS = {"flash_attention_2": "^flash_attn::|^FlashAttn", "sdpa": "^aten::scaled_dot_product_attention"}
_FUSED_KERNEL = re.compile("^aten::_scaled_dot_product_(flash|efficient|cudnn|fused)")
# Batch normalisation needs two.
_WATCHED_SAMPLES = 2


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


@dataclass
class _Seen:
    # The address of the first input of each forward pass, and how many of the passes were differentiated.
    passes: list[int] = field(default_factory=list)
    backward_passes: int = 0
    # The layers that ran outside a forward pass.
    recomputed: int = 0
    is_in_forward: bool = False

    def enter(self, _: nn.Module, inputs: Any) -> None:
        self.passes.append(inputs[0].data_ptr())
        self.is_in_forward = True

    def leave(self, _: nn.Module, __: Any, outputs: Any) -> None:
        self.is_in_forward = False
        if outputs[0].requires_grad:
            outputs[0].register_hook(self._differentiate)

    def _differentiate(self, _: Any) -> None:
        self.backward_passes += 1

    def enter_layer(self, *_: Any) -> None:
        self.recomputed += not self.is_in_forward


def verify_in_force(
    module: nn.Module, step: Callable[[Any], None], batch: Any, settings: Settings, compiles: bool, outcome: Outcome
) -> None:
    """It watches one more step of the timed model, on a few samples and uncompiled, since hooks would cut a graph."""
    seen, few = _Seen(), [[part[:_WATCHED_SAMPLES] for part in parts] for parts in batch]
    with ExitStack() as hooks, torch.compiler.set_stance("force_eager"):
        hooks.enter_context(module.register_forward_pre_hook(seen.enter, prepend=True))
        hooks.enter_context(module.register_forward_hook(seen.leave))
        for layer in module.modules():
            if layer is not module and not isinstance(layer, torch.jit.ScriptModule):  # these take no hooks
                hooks.enter_context(layer.register_forward_pre_hook(seen.enter_layer))
        operators = _operators(partial(step, few))
    if (wanted := settings["micro_batches"]) > 1:
        if (done := min(len(set(seen.passes)), seen.backward_passes)) != wanted or len(seen.passes) != wanted:
            raise Invalid(f"a step took the gradients of {done} of its {wanted} micro-batches")
        outcome.checks.append("micro-batches")
    if settings["activation_checkpointing"]:
        if not seen.recomputed:
            raise Invalid("the model ignores `activation_checkpointing`: no layer ran again in the backward pass")
        outcome.checks.append("activation checkpointing")
    elif seen.recomputed:
        outcome.caveats.append("computes activations again in the backward pass, since its own code asks for that")
    attention = next(
        (name for name, sign in _ATTENTIONS.items() if any(map(re.compile(sign).search, operators))), "eager"
    )
    if settings["attention"] or is_hub_language_model(settings):
        outcome.observed["attention"] = attention
    if settings["attention"]:
        if attention != settings["attention"]:
            raise Invalid(f"the model ignores `attention: {settings['attention']}`: it ran {attention} attention")
        outcome.checks.append("attention")
        if not (compiles and uses_graphs(settings)):  # a replay shows no operators
            _note_kernel(attention, _operators(partial(step, batch)) if compiles else operators, outcome)


def _note_kernel(attention: str, operators: set[str], outcome: Outcome) -> None:
    """torch chooses the kernel behind the name."""
    is_fused = any(map(_FUSED_KERNEL.search, operators))
    if attention == "sdpa" and not is_fused:
        outcome.caveats.append("ran sdpa without a fused kernel; torch has none for dropout on the CPU, for one")
    elif attention == "eager" and is_fused:
        outcome.caveats.append("ran a fused kernel of sdpa, which the compiler put in the place of eager attention")


def _operators(call: Callable[[], None]) -> set[str]:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profiler:
        call()
    return {event.name for event in profiler.events()}
