"""Whether a runtime's outputs are those of eager float32, and worked out anew in each call."""

import math
from collections.abc import Iterable, Iterator
from functools import partial
from itertools import cycle
from typing import Any

import torch
from torch import Tensor

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.kinds.inference.sequential import timed
from benchlib.kinds.inference.subject import Answer
from benchlib.measure.errors import error_of
from benchlib.measure.memos import NEW_INPUTS, Timer, find_saving
from benchlib.ml.modalities.problem import Inputs, Problem, tensors_of


def check_against(reference: list[Any], outputs: list[Any], allowed: float, outcome: Outcome) -> None:
    if not all(isinstance(output, torch.Tensor) for output in reference):
        outcome.unchecked["reference"] = "the model's output is no tensor"
        return
    if not all(isinstance(output, torch.Tensor) for output in outputs) or _shapes(outputs) != _shapes(reference):
        raise Invalid(f"the outputs are no tensor of shape {list(reference[0].shape)}, as those of eager float32 are")
    if type(outputs[0]) not in (torch.Tensor, type(reference[0])):
        raise Invalid(
            f"the outputs are a {type(outputs[0]).__name__}, which may put off its work; return a plain tensor"
        )
    errors = list(map(error_of, outputs, reference))
    length = math.hypot(*(error.length for error in errors))
    difference = math.hypot(*(error.distance for error in errors)) / (length or 1)
    if not difference <= allowed:
        is_reused = len({output.data_ptr() for output in outputs}) < len(outputs)
        cause = "; the runtime reuses its output tensor, so return a new one" if is_reused else ""
        raise Invalid(f"the outputs differ from eager float32 by {difference:.2%}, and {allowed:.1%} is allowed{cause}")
    outcome.metrics["output_difference"] = difference
    outcome.checks += {"reference"} - set(outcome.checks)


def _shapes(tensors: list[Tensor]) -> list[torch.Size]:
    return [tensor.shape for tensor in tensors]


def check_new_inputs(
    answer: Answer, problem: Problem, met: Inputs, batches: Iterable[Inputs], outcome: Outcome, seed: int
) -> None:
    """The batches must have the shape of `met`, since a new one has costs of its own."""
    try:
        saving = find_saving(_on_altered(answer, problem, batches, seed), partial(_seconds, answer, met, _copy(met)))
    except Exception as error:  # a model that also fails on the real items will do so next
        outcome.unchecked[NEW_INPUTS] = f"the model refuses altered items, with {type(error).__name__}"
        return
    if saving:
        raise Invalid(f"the model remembers its inputs: {saving}; a trial repeats its items, so turn the cache off")
    outcome.checks += {NEW_INPUTS} - set(outcome.checks)


def _on_altered(answer: Answer, problem: Problem, batches: Iterable[Inputs], seed: int) -> Iterator[Timer]:
    """A timer's calls get one object with one content, so any key finds it, and hard inputs are as hard in all."""
    generator = torch.Generator().manual_seed(seed)
    kept = []  # all stay alive, or a new input could get the address of an old one
    for items in cycle(batches):
        kept.append(inputs := problem.altered(items, generator))
        yield partial(_seconds, answer, inputs, _copy(inputs))


def _copy(inputs: Inputs) -> list[Tensor]:
    return [part.clone() for part in tensors_of(inputs)]


def _seconds(answer: Answer, inputs: Inputs, contents: list[Tensor]) -> float:
    for part, content in zip(tensors_of(inputs), contents, strict=True):
        if not part.equal(content):  # a model may work in place
            part.copy_(content)
    return timed(answer, inputs)[0]
