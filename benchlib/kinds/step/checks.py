"""How far a step may lie from its reference, and the faults that a reference cannot show."""

import random
import re
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field, replace
from functools import partial
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree

from benchlib.core.contracts import Invalid
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome
from benchlib.kinds.step import evidence, is_hub_language_model
from benchlib.kinds.step.evidence import Evidence, Weights
from benchlib.kinds.step.subject import Subject
from benchlib.measure.errors import allowed_error
from benchlib.ml.frameworks._compile_modes import uses_graphs
from benchlib.ml.frameworks._torch import as_array, gradients_of

# A large error is the sum of many small ones and varies little, so it needs less room than its multiple would give.
_MOST_ROOM = 0.5
# At this difference, zeros would pass.
BLIND = 1
# Batch normalisation needs two, and a whole batch may not fit.
_SAMPLES = 2
_TARGET = re.compile("label|target|^y$|(start|end)_positions")
# The significant bits, and the size below which they are lost. The wide ranges end short of float32's own.
_FORMATS = {"bfloat16": (8, 2.0**-100), "float16": (11, 2.0**-14), "tf32": (11, 2.0**-100)}
_EXPONENT_BITS = 0x7F800000


@dataclass
class Tolerance:
    """Below float32 it follows from the reference's own error."""

    factor: float
    # The largest differences that rounding alone has made so far: of the outputs, and of each layer's update.
    output_error: float = 0
    update_errors: Any = 0

    def widen(self, rounded: Evidence, reference: Evidence, unit: float) -> None:
        """The loss is one number, whose error may vanish by chance, so it shares that of the outputs."""
        self.output_error = max(self.output_error, unit, *evidence.output_differences(rounded, reference).values())
        self.update_errors = np.fmax(self.update_errors, evidence.update_differences(rounded, reference))

    @property
    def output(self) -> float:
        return float(self._allowed(self.output_error, evidence.FLOAT32_OUTPUT))

    @property
    def updates(self) -> Any:
        return self._allowed(self.update_errors, evidence.FLOAT32_UPDATE)

    def _allowed(self, error: Any, in_float32: float) -> Any:
        return np.vectorize(allowed_error, [float])(error, self.factor, in_float32, _MOST_ROOM)


def note_other_gradient(subject: Subject, device: str, outcome: Outcome) -> None:
    """Do micro-batches add up to their batch? The reference divides it in the same way, so that cannot tell."""
    samples = min(_SAMPLES, subject.batch_size // subject.task.settings["micro_batches"])
    few = [part[: 2 * samples] for part in subject.batch(0)]
    halves = [[part[:samples] for part in few], [part[samples:] for part in few]]
    together, apart = (_descent(subject, batches, device) for batches in ([few], halves))
    if evidence.overall_update_difference(apart, together) > evidence.FLOAT32_UPDATE:
        outcome.caveats.append(
            "adds up to another gradient than its batch would give in one piece, "
            "as happens with padded labels, a summed loss or batch normalisation"
        )


def _descent(subject: Subject, batches: list[list[Any]], device: str) -> Evidence:
    module = subject.module.to(device).train()
    module.zero_grad()
    for batch in batches:
        (module(*(torch.tensor(part, device=device) for part in batch))[0] / len(batches)).backward()
    gradients = Weights.of(map(as_array, gradients_of(module)))
    module.zero_grad()
    zeros = replace(gradients, values=list(map(np.zeros_like, gradients.values)))
    return Evidence(zeros, 0, None, gradients)


def verify_inputs_matter(subject: Subject, device: str, outcome: Outcome) -> None:
    """Other inputs meet the same targets. The reference of a model's own loss is the same code, so it cannot tell.

    A head that starts at zero gives the same loss, but other gradients.
    """
    assert subject.keys
    first = [part[:_SAMPLES] for part in subject.batch(0)]
    others = [part[-_SAMPLES:] for part in subject.batch(1)]
    mixed = [own if _TARGET.search(key) else other for key, own, other in zip(subject.keys, first, others, strict=True)]
    if all(np.array_equal(np.sort(own, 0), np.sort(other, 0)) for own, other in zip(first, mixed, strict=True)):
        outcome.unchecked["inputs"] = "the dataset's samples are too much alike"
    elif _fingerprint(subject, first, device) == _fingerprint(subject, mixed, device):
        raise Invalid("the loss ignores the inputs: other ones gave the same loss and the same gradients")
    else:
        outcome.checks.append("inputs")


def _fingerprint(subject: Subject, batch: list[Any], device: str) -> list[float]:
    module = subject.module.to(device).train(subject.job.trains)
    module.zero_grad()
    torch.manual_seed(0)
    loss = module(*(torch.tensor(part, device=device) for part in batch))[0]
    if loss.requires_grad:
        loss.backward()
    gradients = (weight.grad.to_dense() for weight in module.parameters() if weight.grad is not None)
    return [float(loss.detach()), *(float(gradient.norm()) for gradient in gradients)]


class Rounding:
    """Makes a float32 model round as a lower precision does, to show how much error that must be allowed.

    Autocast takes the same path as the step under test, so a fault on that path would excuse itself.
    """

    def __init__(self, precision: str, draw: int) -> None:
        """Draw 0 rounds as the precision does. The others stretch its grid, for errors as large but elsewhere."""
        bits, self._lowest = _FORMATS[precision]
        self._stretch = 2 ** random.Random(draw).random() if draw else 1
        self.unit: float = 2.0**-bits

    def error(self, values: Tensor) -> Tensor:
        stretched = values.detach() * self._stretch
        power_of_two = (stretched.view(torch.int32) & _EXPONENT_BITS).view(torch.float32)
        spacing = power_of_two.clamp_(min=self._lowest).mul_(2 * self.unit)
        error = (stretched / spacing).round_().mul_(spacing).sub_(stretched).div_(self._stretch)
        return error.nan_to_num_(0, 0, 0)  # a mask may hold infinities

    @contextmanager
    def applied_to(self, module: nn.Module) -> Iterator[None]:
        """To what enters and leaves each layer with weights, and to the weights, which the caller must put back."""
        for weight in filter(_is_roundable, module.parameters()):
            weight.detach().add_(self.error(weight))
        with ExitStack() as hooks:
            for layer in module.modules():
                if list(layer.parameters(recurse=False)) and not isinstance(layer, torch.jit.ScriptModule):
                    hooks.enter_context(layer.register_forward_hook(lambda _, __, outputs: self._rounded(outputs)))
                    if not list(layer.children()):
                        hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: self._rounded(inputs)))
            yield

    def _rounded(self, parts: Any) -> Any:
        return _pytree.tree_map(lambda leaf: self._both_ways(leaf) if _is_roundable(leaf) else leaf, parts)

    def _both_ways(self, values: Tensor) -> Tensor:
        rounded = values + self.error(values)
        if rounded.requires_grad:
            rounded.register_hook(self._rounded_gradient)  # type: ignore[no-untyped-call]
        return rounded

    def _rounded_gradient(self, gradient: Tensor) -> Tensor | None:
        return gradient + self.error(gradient) if _is_roundable(gradient) else None


def _is_roundable(values: Any) -> bool:
    is_dense = isinstance(values, Tensor) and values.layout == torch.strided and not values.is_nested
    return is_dense and values.dtype == torch.float32 and values.dim() > 0


# Are `attention`, `activation_checkpointing` and `micro_batches` in force?
# By the operators that show them. Eager attention has none of its own.
_ATTENTIONS = {"flash_attention_2": "^flash_attn::|^FlashAttn", "sdpa": "^aten::scaled_dot_product_attention"}
_FUSED_KERNEL = re.compile("^aten::_scaled_dot_product_(flash|efficient|cudnn|fused)")
# Batch normalisation needs two.
_WATCHED_SAMPLES = 2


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
