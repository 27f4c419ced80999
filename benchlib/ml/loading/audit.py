"""Holding every token to the source. A checksum takes a good part of a quick loader's time, so it gets its own pass."""

from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import Any

from benchlib.core.contracts import Invalid
from benchlib.ml.contracts.loading import Source
from benchlib.ml.loading.tally import as_array, as_list
from benchlib.ml.modalities.tokens.blocks import Blocks, tokens_in


@dataclass
class Audit:
    """One rank's."""

    blocks: int = 0
    # The ids of those that differ from the source.
    changed: list[Any] = field(default_factory=list)


def blocks_of(source: Source) -> Blocks | None:
    """Their layout, if it reads the spec's tokens."""
    return source.feed.labels if source.feed and isinstance(source.feed.labels, Blocks) else None


def audit(source: Source, batches: Iterable[Any]) -> Audit:
    blocks, result = blocks_of(source), Audit()
    assert blocks and source.encoded
    labels = source.encoded.labels()
    for batch in batches:
        if getattr(batch, "ids", None) is None:
            raise Invalid("some batches carry ids, and others do not")
        for block, tokens in zip(as_list(batch.ids), as_array(batch.inputs), strict=False):
            result.blocks += 1
            label = labels[block] if block in range(len(labels)) and hasattr(tokens, "tobytes") else 0
            if not label or blocks.label(tokens, tokens_in(label)) != label:
                result.changed.append(block)
    return result
