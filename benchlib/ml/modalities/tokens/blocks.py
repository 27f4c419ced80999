"""A block is stored without the padding that we add. Its label is one number: its length, and a checksum."""

import zlib
from dataclasses import dataclass
from typing import Any

from benchlib.ml.contracts.loading import Labels

_LENGTH_BITS = 24
LONGEST = (1 << _LENGTH_BITS) - 1


def tokens_in(label: Any) -> Any:
    """For one label, or an array of them."""
    return label & LONGEST


@dataclass
class Blocks(Labels):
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
