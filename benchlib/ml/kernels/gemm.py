"""The product of two matrices, in DeepBench's terms."""

from typing import ClassVar

from benchlib.core.options import Option, choice, extent
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Kernel, Operation


class Gemm(Kernel):
    summary = "An m×k matrix times a k×n one."
    options: ClassVar = {
        "m": extent("Rows of the result."),
        "n": extent("Columns of the result."),
        "k": extent("Terms in each sum."),
        "transpose": Option(choice("none", "a", "b", "both"), "Which factors lie transposed in memory.", "none"),
    }
    smoke_limits: ClassVar = dict.fromkeys("mnk", 128)

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        import torch

        m, n, k = (options[name] for name in "mnk")
        turned = [place for place, name in enumerate("ab") if options["transpose"] in (name, "both")]
        return Operation(torch.mm, [(m, k), (k, n)], 2 * m * n * k, spreads=[1, k**-0.5], transposed=turned)


COMPONENT = Gemm()
