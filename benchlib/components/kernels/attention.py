"""Scaled dot-product attention."""

from functools import partial
from typing import Any, ClassVar

from benchlib.core.compute import Kernel, Operation
from benchlib.core.options import FLAG, Option, extent, whole
from benchlib.core.settings import Settings


class Attention(Kernel):
    summary = "Scaled dot-product attention of queries, keys and values of one shape."
    directions = ("forward", "backward")
    options: ClassVar = {
        "batch": Option(whole(1), "Sequences.", 1),
        "heads": Option(whole(1), "For each.", 8),
        "length": extent("Of a sequence."),
        "size": Option(whole(1), "Of a head.", 64),
        "causal": Option(FLAG, "A place sees only itself and those before it.", False),
    }
    smoke_limits: ClassVar = {"batch": 1, "heads": 2, "length": 64}

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        import torch

        batch, heads, length, size, causal = (options[name] for name in self.options)

        def written_out(queries: Any, keys: Any, values: Any) -> Any:
            later = torch.ones(length, length, dtype=torch.bool, device=keys.device).triu(1) & causal
            return (queries @ keys.mT / size**0.5).masked_fill(later, -torch.inf).softmax(-1) @ values

        pairs = length * (length + 1) // 2 if causal else length**2
        gradients = range(3) if direction == "backward" else ()
        flops = 4 * batch * heads * pairs * size * (2 if gradients else 1)
        function = partial(torch.nn.functional.scaled_dot_product_attention, is_causal=causal)
        return Operation(function, [(batch, heads, length, size)] * 3, flops, written_out, gradients=gradients)


COMPONENT = Attention()
