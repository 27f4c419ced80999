"""The softmax of each row."""

from functools import partial
from typing import Any, ClassVar

from benchlib.core.options import extent
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Kernel, Operation


class Softmax(Kernel):
    summary = "Turns each row of scores into probabilities."
    directions, has_flops = ("forward", "backward"), False
    options: ClassVar = {"rows": extent("Of scores."), "size": extent("Of a row.")}
    smoke_limits: ClassVar = {"rows": 64, "size": 512}

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        import torch

        def written_out(scores: Any) -> Any:
            weights = (scores - scores.amax(-1, keepdim=True).detach()).exp()
            return weights / weights.sum(-1, keepdim=True)

        shapes, gradients = [(options["rows"], options["size"])], range(1) if direction == "backward" else ()
        return Operation(partial(torch.softmax, dim=-1), shapes, None, written_out, gradients=gradients)


COMPONENT = Softmax()
