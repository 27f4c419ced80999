"""How far a step may lie from its reference, and the faults that a reference cannot show."""

import random
import re
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import torch
from torch import Tensor, nn
from torch.utils import _pytree

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.kinds.step import ERROR_FACTOR, evidence
from benchlib.kinds.step.evidence import Evidence, Weights
from benchlib.kinds.step.subject import Subject
from benchlib.ml.frameworks._torch import as_array, gradients_of

# How far a step may lie from its reference. Below float32, that follows from the reference's own error.
# A large error is the sum of many small ones and varies little, so it needs less room than its multiple would give.
_MOST_ROOM = 0.5
# At this difference, zeros would pass.
BLIND = 1


@dataclass
class Tolerance:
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
        loosening = max(self.factor / ERROR_FACTOR, 1)
        return np.maximum(np.minimum(self.factor * error, error + _MOST_ROOM * loosening), in_float32 * loosening)


# Do micro-batches add up to their batch? The reference divides it in the same way, so that cannot tell.
# Of each half. Batch normalisation needs two, and a whole batch may not fit.
_SAMPLES = 2


def note_other_gradient(subject: Subject, device: str, outcome: Outcome) -> None:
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


# Does a model's own loss depend on its inputs? Its reference is the same code, so that cannot tell.
_TARGET = re.compile("label|target|^y$|(start|end)_positions")
# Batch normalisation needs two.
_SAMPLES_TRIED = 2


def verify_inputs_matter(subject: Subject, device: str, outcome: Outcome) -> None:
    """Other inputs meet the same targets. A head that starts at zero gives the same loss, but other gradients."""
    assert subject.keys
    first = [part[:_SAMPLES_TRIED] for part in subject.batch(0)]
    others = [part[-_SAMPLES_TRIED:] for part in subject.batch(1)]
    mixed = [own if _TARGET.search(key) else other for key, own, other in zip(subject.keys, first, others, strict=True)]
    if all(np.array_equal(np.sort(one, 0), np.sort(other, 0)) for one, other in zip(first, mixed, strict=True)):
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


# A float32 model that rounds as a lower precision does, to show how much error that precision must be allowed. Autocast
# would not do. It takes the same path as the step under test, so a fault on that path would excuse itself.
# The significant bits, and the size below which they are lost. The wide ranges end short of float32's own.
_FORMATS = {"bfloat16": (8, 2.0**-100), "float16": (11, 2.0**-14), "tf32": (11, 2.0**-100)}
_EXPONENT_BITS = 0x7F800000


class Rounding:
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
