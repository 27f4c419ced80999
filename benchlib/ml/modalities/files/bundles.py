"""A sample's files as one string of bytes, which every format can store.

It holds their number, their lengths, their bytes unchanged, and at last a note that is never read on the clock.
"""

import json
import struct
from collections.abc import Sequence
from itertools import accumulate, pairwise
from typing import Literal, NamedTuple

# "own" is left to the user's function.
Sort = Literal["image", "mask", "audio", "video", "own"]
_COUNT = struct.Struct("<H")


class Part(NamedTuple):
    name: str
    sort: Sort
    path: str


class Recipe(NamedTuple):
    """What is taken of audio and video."""

    sample_rate: int = 16_000
    # None stands for the median length.
    seconds: float | None = None
    frames: int = 8
    frame_step: int = 1


class Note(NamedTuple):
    # Such as "index.csv line 7".
    row: str
    parts: Sequence[Part]
    recipe: Recipe

    def __str__(self) -> str:
        paths = ", ".join(part.path for part in self.parts if part.path)
        return f"{self.row} ({paths})" if paths else self.row


def pack(files: Sequence[bytes], note: Note) -> bytes:
    header = struct.pack(f"<H{len(files)}Q", len(files), *map(len, files))
    return b"".join([header, *files, json.dumps(note, separators=(",", ":")).encode()])


def files_in(bundle: bytes) -> list[bytes]:
    return [bundle[start:end] for start, end in pairwise(_borders(bundle))]


def note_in(bundle: bytes) -> Note:
    row, parts, recipe = json.loads(bundle[_borders(bundle)[-1] :])
    return Note(row, [Part(*part) for part in parts], Recipe(*recipe))


def _borders(bundle: bytes) -> list[int]:
    (count,) = _COUNT.unpack_from(bundle)
    return list(accumulate(struct.unpack_from(f"<{count}Q", bundle, _COUNT.size), initial=_COUNT.size + 8 * count))
