"""Blocks of a language model's tokens."""

import zlib
from collections import deque
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome
from benchlib.ml.contracts.converted import Converted, Sample
from benchlib.ml.contracts.loading import Labels
from benchlib.ml.modalities import Modality, Pairs, Probes

_LENGTH_BITS = 24
LONGEST = (1 << _LENGTH_BITS) - 1
_IGNORED = -100


def tokens_in(label: Any) -> Any:
    """For one label, or an array of them."""
    return label & LONGEST


@dataclass
class Blocks(Labels):
    """A block is stored without the padding that we add. Its label is one number: its length, and a checksum."""

    # With padding.
    length: int = 0
    # NumPy's name for a stored token.
    dtype: str = "uint16"
    # Whether a block is stored as its text, for the loader to tokenise.
    is_text: bool = False

    def filled(self, tokens: Any, dtype: str = "int64") -> Any:
        """A new array of the full length. Padding is zeros at the end."""
        import numpy as np

        block = np.zeros(self.length, dtype)
        block[: len(tokens)] = tokens
        return block

    def label(self, delivered: Any, tokens: int) -> int:
        """For a block as a model gets it, so the checksum also covers its padding."""
        return zlib.crc32(delivered.tobytes()) << _LENGTH_BITS | tokens

    def stored(self, tokens: Any, padding: int = 0) -> tuple[bytes, int]:
        """So many of the tokens are their source's own padding, which is kept but not counted."""
        return tokens.astype(self.dtype).tobytes(), self.label(self.filled(tokens), len(tokens) - padding)

    def array(self, data: bytes) -> Any:
        import numpy as np

        return np.frombuffer(data, self.dtype)

    def targets(self, labels: Any) -> Any:
        return tokens_in(labels)

    def matches(self, label: Any, delivered: Any, is_standard: bool) -> bool:
        return bool(delivered == tokens_in(label))


def stored_ids(labels: Labels) -> Blocks | None:
    """For a format or a loader with a path of its own for tokens: their layout, if that is what the samples are."""
    return labels if isinstance(labels, Blocks) and not labels.is_text else None


class Tokens(Modality):
    noun = "block"
    preload = (f"{__name__}.preparation",)
    output, step_inputs = "next token", "tokens"
    unfit_model = "{model} does not take tokens; use `model: emulated`, or name your own as file.py:name"

    def labels(self, data: Converted) -> Blocks:
        details = data.details
        return Blocks(length=details["length"], dtype=details["dtype"], is_text="tokenizer" in details)

    def summarise(self, found: Iterator[tuple[int, Any]], name: Callable[[int], str], data: Converted) -> list[str]:
        deque(found, maxlen=0)  # each label has passed for a class by then
        data.classes = data.details["vocabulary"]
        return []

    def prepare(self, data: Converted, settings: Settings, make_own: Callable[..., Any] | None) -> Any:
        from benchlib.ml.modalities.tokens import preparation

        if (blocks := self.labels(data)).is_text:
            return preparation.FromText(blocks, preparation.unpacked(data.details["tokenizer"]), data.details["end"])
        return preparation.FromIds(blocks)

    def pairs(self, data: Converted, read: Callable[[int], Any], chosen: Sequence[int], shape: Any, most: int) -> Pairs:
        """Each block, with how many of its tokens are no padding."""
        prepare, labels = self.prepare(data, {}, None), data.labels()
        return data.samples, lambda index: prepare(Sample(index, read(index), labels[index]))[1:]

    def count(self, data: Converted, ids: Collection[int]) -> dict[str, int]:
        labels = data.labels()
        return {"tokens": sum(tokens_in(labels[sample_id]) for sample_id in ids)}

    def verify(self, probes: Probes, outcome: Outcome) -> None:
        labels, blocks = probes.data.labels(), self.labels(probes.data)
        seen = [(block, inputs) for epoch in probes.epochs for block, (inputs, _) in epoch.items()]
        for block, inputs in seen:
            if blocks.label(inputs, tokens_in(labels[block])) != labels[block]:
                raise Invalid(f"changed tokens: block {block} differs from the source")
        if seen:
            outcome.checks.append("sampled tokens")
        else:
            outcome.unchecked["sampled tokens"] = "none of the sampled blocks came; raise `batches`"

    def loss(self, model: Any, inputs: Any, targets: Any) -> Any:
        """Of each next token. `targets` are the blocks' lengths without padding."""
        import torch

        scores = model(inputs)
        scores = getattr(scores, "logits", scores)[:, :-1]
        is_padding = torch.arange(1, inputs.shape[1], device=inputs.device) >= targets[:, None]
        wanted = inputs[:, 1:].masked_fill(is_padding, _IGNORED).flatten()
        total = torch.nn.functional.cross_entropy(scores.flatten(0, 1), wanted, ignore_index=_IGNORED, reduction="sum")
        return total / (~is_padding).sum().clamp(min=1)


MODALITY = Tokens()
