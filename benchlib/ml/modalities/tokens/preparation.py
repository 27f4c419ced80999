"""The work on each block while the clock runs. It gives int64 tokens, and as the target how many are no padding."""

import base64
import json
import zlib
from dataclasses import dataclass
from typing import Any

import numpy as np

from benchlib.core.contracts import Batch
from benchlib.ml.contracts.converted import Sample
from benchlib.ml.modalities.tokens import Blocks, tokens_in


@dataclass
class FromIds:
    blocks: Blocks

    def __call__(self, sample: Sample) -> Batch:
        try:
            tokens = np.frombuffer(sample.data, self.blocks.dtype)
            inputs = tokens.astype(np.int64) if len(tokens) == self.blocks.length else self.blocks.filled(tokens)
        except ValueError:  # these bytes are no block, which the check will say without a worker's traceback
            inputs = np.full(self.blocks.length, -1)
        return Batch(sample.id, inputs, tokens_in(sample.label))


@dataclass
class FromText:
    """A block is a JSON list of passages, each with the range of its tokens that lies in the block."""

    blocks: Blocks
    tokenizer: Any
    # What follows each document: one token, or none.
    end: list[int]

    def __call__(self, sample: Sample) -> Batch:
        tokens: list[int] = []
        for text, start, stop in json.loads(sample.data):
            tokens += (self.tokenizer.encode(text, add_special_tokens=False).ids + self.end)[start:stop]
        return Batch(sample.id, self.blocks.filled(tokens), tokens_in(sample.label))


def packed(tokenizer: Any) -> str:
    """It is kept with the converted data, since some libraries' trials can reach neither the hub nor its cache."""
    return base64.b64encode(zlib.compress(tokenizer.to_str().encode())).decode()


def unpacked(text: str) -> Any:
    from tokenizers import Tokenizer

    return Tokenizer.from_str(zlib.decompress(base64.b64decode(text)).decode())
