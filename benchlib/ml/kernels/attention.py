"""Scaled dot-product attention."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any, ClassVar

from benchlib.core.options import FLAG, Option, extent, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Kernel, Operation


class Attention(Kernel):
    summary = "Scaled dot-product attention, also with grouped queries and a cache of keys and values."
    directions = ("forward", "backward")
    options: ClassVar = {
        "batch": Option(whole(1), "Sequences.", 1),
        "heads": Option(whole(1), "For each.", 8),
        "length": extent("Of a sequence, without its cached places."),
        "size": Option(whole(1), "Of a head.", 64),
        "causal": Option(FLAG, "A place sees only itself and those before it.", False),
        "kv_heads": Option(whole(1), "Heads of keys and values, each shared by a group of queries. Default: `heads`."),
        "cached": Option(whole(0), "Earlier places, which have keys and values but no queries.", 0),
    }
    smoke_limits: ClassVar = {"batch": 1, "heads": 2, "length": 64, "cached": 64}

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if options["heads"] % (options["kv_heads"] or 1):
            yield "kv_heads", f"{options['heads']} heads do not fall into equal groups; let `kv_heads` divide `heads`"

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        import torch

        batch, heads, length, size, causal, kv_heads, cached = (options[name] for name in self.options)
        kv_heads, places = math.gcd(kv_heads or heads, heads), cached + length  # a smoke run has fewer heads

        def written_out(queries: Any, keys: Any, values: Any) -> Any:
            later = torch.ones(length, places, dtype=torch.bool, device=keys.device).triu(cached + 1) & causal
            scores = (queries / size**0.5).unflatten(1, (kv_heads, -1)) @ keys[:, :, None].mT
            return (scores.masked_fill(later, -torch.inf).softmax(-1) @ values[:, :, None]).flatten(1, 2)

        # `is_causal` would set the first query against the first cached place. A single query sees everything.
        mask: dict[str, Any] = {} if cached else {"is_causal": causal}
        if cached and causal and length > 1:
            from torch.nn.attention.bias import causal_lower_right

            mask["attn_mask"] = causal_lower_right(length, places)
        function = partial(torch.nn.functional.scaled_dot_product_attention, enable_gqa=kv_heads < heads, **mask)
        pairs = length * cached + length * (length + 1) // 2 if causal else length * places
        gradients = range(3) if direction == "backward" else ()
        flops = 4 * batch * heads * pairs * size * (2 if gradients else 1)
        shapes = [(batch, heads, length, size), *[(batch, kv_heads, places, size)] * 2]
        return Operation(function, shapes, flops, written_out, gradients=gradients)


COMPONENT = Attention()
