"""What the datasets of tokens share."""

import os
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any, ClassVar

from benchlib.core.options import Option, choice, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Dataset
from benchlib.ml.modalities.tokens import LONGEST, Blocks
from benchlib.store.inputs import entries, expand, locate

SEQUENCE_LENGTH = {"sequence_length": Option(whole(2, LONGEST), "Tokens in a block, with its padding.", 1024)}
PACKING = {
    "packing": Option(choice("packed", "padded"), "Whether documents share blocks, or each starts one.", "packed")
}
_NAMES_SHOWN = 3


def blocks_for(options: Settings, vocabulary: int) -> Blocks:
    return Blocks(length=options["sequence_length"], dtype="uint16" if vocabulary <= 1 << 16 else "uint32")


def details_of(blocks: Blocks, vocabulary: int) -> dict[str, Any]:
    """What the modality needs to know. An opened dataset offers it as `details`."""
    return {"length": blocks.length, "dtype": blocks.dtype, "vocabulary": vocabulary}


class Corpus(Dataset):
    """Its `path` names a file, a folder or a glob."""

    modality = "tokens"
    is_made_on_demand = True
    suffixes: ClassVar[Sequence[str]]

    def sources(self, options: Settings, folder: Path) -> dict[str, Path]:
        found = expand(options["path"], folder)
        return {name: path for name, path in found.items() if path.name.lower().endswith(tuple(self.suffixes))}

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        return self.sources(options, folder)

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        root = locate(options["path"], folder)
        if root.is_dir() and (dangling := [entry.path for entry in entries(root) if not os.path.exists(entry)]):
            yield "path", f"{dangling[0]} is a link to a missing file; restore that file, or remove the link"
        elif not expand(options["path"], folder):
            yield "path", f"there is no file at {root}; write its path relative to the spec file"
        elif not self.sources(options, folder):
            yield "path", f"cannot read {self._left_out(options, folder)}; name {', '.join(self.suffixes)} files"

    def likely_mistakes(self, options: Settings, folder: Path) -> Iterator[str]:
        if names := self._left_out(options, folder):
            yield f"left out {names}; only {', '.join(self.suffixes)} files are read"
        sources = self.sources(options, folder).values()
        if empty := [path.name for path in sources if path.is_file() and not path.stat().st_size]:
            yield f"found nothing in {', '.join(empty[:_NAMES_SHOWN])}; restore or remove the empty files"

    def _left_out(self, options: Settings, folder: Path) -> str:
        others = sorted({*expand(options["path"], folder).values()} - {*self.sources(options, folder).values()})
        more = f" and {len(others) - _NAMES_SHOWN} more" if others[_NAMES_SHOWN:] else ""
        return ", ".join(path.name for path in others[:_NAMES_SHOWN]) + more
