"""A runtime's outputs against those of eager float32."""

from typing import Any

import torch

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome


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
