"""Generated tokens."""

from pathlib import Path
from typing import ClassVar

from benchlib.core.options import Option, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Dataset, Items
from benchlib.ml.datasets._corpus import PACKING, SEQUENCE_LENGTH, blocks_for, details_of


class RandomTokens(Dataset):
    summary = "Generated tokens. Padded, its documents fill half a block on average."
    modality = "tokens"
    only_for = "loader"
    is_made_on_demand = True
    options: ClassVar = {
        "tokens": Option(whole(1, 10**11), "How many, without padding.", 4_194_304),
        "vocabulary": Option(whole(2, 2**31), "How many different ones.", 50257),
        **SEQUENCE_LENGTH,
        **PACKING,
    }

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        return len(_Generated(options)), options["tokens"] * (2 if options["vocabulary"] <= 1 << 16 else 4)

    def open(self, options: Settings, folder: Path) -> Items:
        return _Generated(options)


class _Generated:
    """Runs of a block's length. Where documents are padded, each whole run is cut in two at a random place."""

    def __init__(self, options: Settings) -> None:
        self._vocabulary, self._blocks = options["vocabulary"], blocks_for(options, options["vocabulary"])
        self._runs, self._rest = divmod(options["tokens"], self._blocks.length)
        self._parts = 1 if options["packing"] == "packed" else 2
        self.details = details_of(self._blocks, self._vocabulary)

    def __len__(self) -> int:
        return int(self._runs * self._parts + bool(self._rest))

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        import numpy as np

        run, part = divmod(index, self._parts)
        rng = np.random.default_rng(run)
        tokens = rng.integers(self._vocabulary, size=self._blocks.length if run < self._runs else self._rest)
        if self._parts > 1 and run < self._runs:
            tokens = np.split(tokens, [rng.integers(1, len(tokens))])[part]
        return self._blocks.stored(tokens)


COMPONENT = RandomTokens()
