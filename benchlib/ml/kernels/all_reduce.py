"""The sum of a vector over all ranks."""

from typing import Any, ClassVar

from benchlib.core.options import extent
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Kernel, Operation


class AllReduce(Kernel):
    summary = "Sums a vector over the ranks: through gloo, or on GPUs their maker's library."
    is_collective = True
    options: ClassVar = {"floats": extent("Its length.")}
    smoke_limits: ClassVar = {"floats": 100_000}

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        import torch
        import torch.distributed as dist

        def function(values: Any) -> Any:
            dist.all_reduce(values)
            return values

        def gathered(values: Any) -> Any:
            parts = [torch.empty_like(values) for _ in range(ranks)]
            dist.all_gather(parts, values)
            return sum(parts)

        return Operation(function, [(options["floats"],)], options["floats"] * (ranks - 1), gathered)


COMPONENT = AllReduce()
