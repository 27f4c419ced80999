"""Do micro-batches add up to their batch? The reference divides it in the same way, so that cannot tell."""

from dataclasses import replace
from typing import Any

import numpy as np
import torch

from benchlib.core.tasks import Outcome
from benchlib.kinds.step import evidence
from benchlib.kinds.step.evidence import Evidence, Weights
from benchlib.kinds.step.subject import Subject
from benchlib.ml.frameworks._torch import as_array, gradients_of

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
