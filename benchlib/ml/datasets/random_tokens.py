"""Generated tokens."""

from pathlib import Path
from typing import ClassVar

from benchlib.core.options import Option, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Dataset, Items, Mapped
from benchlib.ml.datasets._corpus import PACKING, SEQUENCE_LENGTH, blocks_for, details_of


class RandomTokens(Dataset):
    summary = "Generated tokens. Padded, its documents fill half a block on average."
    modality = "tokens"
    is_made_on_demand = True
    options: ClassVar = {
        "tokens": Option(whole(1, 10**11), "How many, without padding.", 4_194_304),
        "vocabulary": Option(whole(2, 2**31), "How many different ones.", 50257),
        **SEQUENCE_LENGTH,
        **PACKING,
    }

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        return len(self.open(options, folder)), options["tokens"] * (2 if options["vocabulary"] <= 1 << 16 else 4)

    def open(self, options: Settings, folder: Path) -> Items:
        """Runs of a block's length. Where documents are padded, each whole run is cut in two at a random place."""
        vocabulary, blocks = options["vocabulary"], blocks_for(options, options["vocabulary"])
        runs, rest = divmod(options["tokens"], blocks.length)
        parts = 1 if options["packing"] == "packed" else 2

        def block(index: int) -> tuple[bytes, int]:
            import numpy as np

            run, part = divmod(index, parts)
            rng = np.random.default_rng(run)
            tokens = rng.integers(vocabulary, size=blocks.length if run < runs else rest)
            if parts > 1 and run < runs:
                tokens = np.split(tokens, [rng.integers(1, len(tokens))])[part]
            return blocks.stored(tokens)

        return Mapped(block, range(runs * parts + bool(rest)), details=details_of(blocks, vocabulary))


COMPONENT = RandomTokens()
