"""Root-mean-square normalisation."""

from typing import Any, ClassVar

from benchlib.core.options import POSITIVE, Option, extent
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Kernel, Operation


class RmsNorm(Kernel):
    summary = "Divides each row by its root mean square, and multiplies it by a weight."
    directions, has_flops = ("forward", "backward"), False
    options: ClassVar = {
        "rows": extent("Such as the tokens of a batch."),
        "size": extent("Of a row."),
        "epsilon": Option(POSITIVE, "Added to the mean square.", 1e-6),
    }
    smoke_limits: ClassVar = {"rows": 64, "size": 512}

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        import torch

        rows, size, epsilon = (options[name] for name in self.options)

        def function(values: Any, weight: Any) -> Any:
            return torch.nn.functional.rms_norm(values, (size,), weight, epsilon)

        def written_out(values: Any, weight: Any) -> Any:
            return values * (values.square().mean(-1, keepdim=True) + epsilon).rsqrt() * weight

        gradients = range(2) if direction == "backward" else ()
        return Operation(function, [(rows, size), (size,)], None, written_out, gradients=gradients)


COMPONENT = RmsNorm()
