"""Does a model's own loss depend on its inputs? Its reference is the same code, so that cannot tell."""

import re
from typing import Any

import numpy as np
import torch

from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Outcome
from benchlib.kinds.step.subject import Subject

_TARGET = re.compile("label|target|^y$|(start|end)_positions")
# Batch normalisation needs two.
_SAMPLES = 2


def verify_inputs_matter(subject: Subject, device: str, outcome: Outcome) -> None:
    """Other inputs meet the same targets. A head that starts at zero gives the same loss, but other gradients."""
    assert subject.keys
    first = [part[:_SAMPLES] for part in subject.batch(0)]
    others = [part[-_SAMPLES:] for part in subject.batch(1)]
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
