"""Whether a runtime's outputs are those of eager float32, and worked out anew in each call."""

import random
from collections.abc import Iterable, Iterator
from itertools import cycle
from statistics import median
from typing import Any

import torch
from torch import Tensor

from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.kinds.inference.sequential import timed
from benchlib.kinds.inference.subject import Answer
from benchlib.ml.modalities.problem import Problem


# A runtime's outputs against those of eager float32.
def check_against(reference: list[Any], outputs: list[Any], allowed: float, outcome: Outcome) -> None:
    if not all(isinstance(output, torch.Tensor) for output in reference):
        outcome.unchecked["reference"] = "the model's output is no tensor"
        return
    if not all(isinstance(output, torch.Tensor) for output in outputs) or outputs[0].shape != reference[0].shape:
        raise Invalid(f"the outputs are no tensor of shape {list(reference[0].shape)}, as those of eager float32 are")
    if type(outputs[0]) not in (torch.Tensor, type(reference[0])):
        raise Invalid(
            f"the outputs are a {type(outputs[0]).__name__}, which may put off its work; return a plain tensor"
        )
    expected, found = (torch.cat([tensor.double().flatten() for tensor in side]) for side in (reference, outputs))
    difference = float((found - expected).norm() / (expected.norm() or 1))
    if not difference <= allowed:
        is_reused = len({output.data_ptr() for output in outputs}) < len(outputs)
        cause = "; the runtime reuses its output tensor, so return a new one" if is_reused else ""
        raise Invalid(f"the outputs differ from eager float32 by {difference:.2%}, and {allowed:.1%} is allowed{cause}")
    outcome.metrics["output_difference"] = difference
    outcome.checks += {"reference"} - set(outcome.checks)


# Is a model quicker on an input that it has met? A trial repeats its items, so that would pass for speed.
_CHECK = "new inputs"
# A saving exceeds one of these pairs of a share and seconds. What is left in the processor's own caches saves less.
_SAVINGS = ((0.1, 500e-6), (0.5, 20e-6))
_SWEPT_BYTES, _SORTED_VALUES = 64 << 20, 20_000
# A saving scores 1, and none -2. Even if noise made every other try a saving, 1 trial in 15,000 would be accused.
_SAVING, _NO_SAVING, _ACCUSED, _CLEARED = 1, -2, 20, -6
# From then on any score below 0 clears a model, since long calls are costly and vary little.
_PATIENCE_SECONDS = 1


def check_new_inputs(answer: Answer, problem: Problem, batches: Iterable[Tensor], outcome: Outcome, seed: int) -> None:
    """The model must have met the batches' shape, since a new one has costs of its own."""
    tries, score, deadline = [], 0, time.perf_counter() + _PATIENCE_SECONDS
    try:
        for new, again in _first_and_later_seconds(answer, problem, batches, seed):
            tries.append((new, again))
            saves = any(new - again > max(share * new, seconds) for share, seconds in _SAVINGS)
            score += _SAVING if saves else _NO_SAVING
            if not (0 if time.perf_counter() > deadline else _CLEARED + 1) <= score < _ACCUSED:
                break
    except Exception as error:  # a model that also fails on the real items will do so next
        outcome.unchecked[_CHECK] = f"the model refuses altered items, with {type(error).__name__}"
        return
    if score >= _ACCUSED:
        new, again = (1000 * median(seconds) for seconds in zip(*tries, strict=True))
        raise Invalid(
            f"the model remembers its inputs: a new one takes {new:,.3f} ms, and the same again {again:,.3f} ms; "
            "a trial repeats its items, so turn the cache off"
        )
    outcome.checks += {_CHECK} - set(outcome.checks)


def _first_and_later_seconds(
    answer: Answer, problem: Problem, batches: Iterable[Tensor], seed: int
) -> Iterator[tuple[float, float]]:
    """Both calls get one object with one content, so any key finds it, and hard inputs are as hard in both."""
    chance, generator = random.Random(0), torch.Generator().manual_seed(seed)
    ballast = torch.zeros(_SWEPT_BYTES, dtype=torch.uint8)
    # All stay alive, or a new input could get the address of an old one.
    met: list[Tensor] = []
    for items in cycle(batches):
        met.append(inputs := problem.altered(items, generator))
        content = inputs.clone()
        _make_processor_forget(ballast)
        first = _seconds(answer, inputs, content)
        # Some caches admit an input at its second visit. The count varies, so as not to keep step with periodic work.
        for _ in range(chance.choice((1, 2))):
            _seconds(answer, inputs, content)
        _make_processor_forget(ballast)
        yield first, _seconds(answer, inputs, content)


def _make_processor_forget(ballast: Tensor) -> None:
    """Its caches and branch predictor learn an input too, which saves max pooling or an embedding table 40%."""
    ballast.add_(1)
    torch.rand(_SORTED_VALUES, generator=torch.Generator()).sort()


def _seconds(answer: Answer, inputs: Tensor, content: Tensor) -> float:
    if not inputs.equal(content):  # a model may work in place
        inputs.copy_(content)
    return timed(answer, inputs)[0]
