"""The cross-entropy of rows of logits with their classes."""

from typing import Any, ClassVar

from benchlib.core.options import extent
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Kernel, Operation


class CrossEntropy(Kernel):
    summary = "The loss of each row of logits, given its class."
    directions, has_flops = ("forward", "backward"), False
    options: ClassVar = {"rows": extent("Such as the tokens of a batch."), "classes": extent("Such as a vocabulary.")}
    smoke_limits: ClassVar = {"rows": 64, "classes": 512}

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        import torch

        rows, classes = (options[name] for name in self.options)

        # A mean over many rows would hide an operator that takes the wrong classes, or only some of the rows.
        def function(logits: Any, targets: Any) -> Any:
            return torch.nn.functional.cross_entropy(logits, targets, reduction="none")

        def written_out(logits: Any, targets: Any) -> Any:
            return logits.logsumexp(-1) - logits.gather(-1, targets[:, None])[:, 0]

        shapes, gradients = [(rows, classes), (rows,)], range(1) if direction == "backward" else ()
        return Operation(function, shapes, None, written_out, indices={1: classes}, gradients=gradients)


COMPONENT = CrossEntropy()
