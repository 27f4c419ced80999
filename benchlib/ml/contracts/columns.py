"""A row of the user's existing shards: the image and the class that are taken from it, and how it is recognised."""

# What is taken from a row: an encoded image and its class. Nothing else here knows that samples are images.
import hashlib
import json
from array import array
from bisect import bisect_left
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Self

from benchlib.core.clock import time
from benchlib.core.contracts import Unsupported
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings, load_json
from benchlib.ml.contracts.converted import Converted, Sample

OPTIONS = {
    "image": Option(TEXT, "The column or member with the encoded image.", "image;img;jpg;jpeg;png;webp;0"),
    "label": Option(TEXT, "The one with its class, such as cls or json.label, or `none`.", "label;cls;class;target;1"),
}
# The libraries' names for values that they would decode or unpickle as they read. benchlib takes their bytes.
KEPT_AS_BYTES = ("jpeg", "png", "image", "pkl", "pickle")
TOKENS_ADVICE = "to measure tokens where they lie, name your own loader as file.py:name, and set `count`"
_TOKEN_NAMES = {"input_ids", "tokens", "token_ids"}
_NO_LABEL = "none"
UNKNOWN = -1
FILES = ("marks", "twins.json")
_SHARED = -2
_BYTES_LOOKED_AT = 128


class Lacking(Exception):
    """A row has no value for this option."""


@dataclass
class Columns:
    """Of the names for each, a row's first with a value counts."""

    content: list[str]
    label: list[str]

    @classmethod
    def of(cls, options: Settings) -> Self:
        content, label = ([name.strip() for name in str(options[option]).split(";")] for option in OPTIONS)
        return cls(content, [] if str(options["label"]).lower() == _NO_LABEL else label)

    def among(self, names: list[str]) -> list[str]:
        """Those of a table's columns that have to be read."""
        wanted = {part for name in self.content + self.label for part in (name, name.partition(".")[0])}
        return [name for name in names if name in wanted]

    def advice(self, names: set[str]) -> str:
        """For rows with these names, from which nothing could be taken."""
        could_be_images = names.intersection(self.content) - _TOKEN_NAMES
        if not could_be_images and _TOKEN_NAMES & {name.partition(".")[0] for name in names}:
            return f"this dataset reads only images; {TOKENS_ADVICE}"
        if not could_be_images and "text" in names:
            return "this dataset reads only images; for text in Parquet or JSON Lines, use the dataset `text`"
        return "name the right ones as the dataset's `image` and `label`, or write `label: none`"

    def take(self, row: Any) -> tuple[bytes, int | str]:
        """This runs on the clock."""
        row = as_mapping(row)
        content = _first(row, self.content, "image")
        if isinstance(content, dict):  # Hugging Face's Image, which may hold only a path
            content = _first(content, ["bytes"], "image")
        if not isinstance(content, bytes | bytearray | memoryview):
            raise Unsupported(f"its image is a {type(content).__name__}, not the bytes of a file such as a JPEG")
        return bytes(content), _class(_first(row, self.label, "label")) if self.label else 0


def as_mapping(row: Any) -> Mapping[str, Any]:
    """The parts of a tuple go by their positions."""
    if isinstance(row, dict):
        return row
    return {str(at): part for at, part in enumerate(row if isinstance(row, tuple | list) else [row])}


def _first(row: Mapping[str, Any], names: list[str], option: str) -> Any:
    for name in names:
        if (value := row.get(name)) is not None or ("." in name and (value := _nested(row, name)) is not None):
            return value
    raise Lacking(option)


def _nested(value: Any, name: str) -> Any:
    for key in name.split("."):
        value = load_json(value) if isinstance(value, bytes | str) else value
        value = value.get(key) if isinstance(value, dict) else None
    return value


def _class(label: Any) -> int | str:
    label = label.item() if getattr(label, "shape", None) in ((), (1,)) else label
    if isinstance(label, int) or (isinstance(label, float) and label.is_integer()):
        return int(label)
    text = label.decode("utf-8-sig", "replace") if isinstance(label, bytes) else label
    if not (isinstance(text, str) and (text := text.strip()).isprintable()):
        raise Unsupported(f"its label is {label!r:.40}, not a whole number or a name")
    if not text:
        raise Lacking("label")
    return int(text) if text.isdecimal() else text


def quick_mark(content: bytes, label: int | str) -> int:
    return _mark(content[:: len(content) // _BYTES_LOOKED_AT + 1], f"{len(content)} {label}")


def whole_mark(content: bytes, label: int | str) -> int:
    return _mark(hashlib.sha256(content).digest(), f"whole {label}")


def _mark(content: bytes, words: str) -> int:
    return int.from_bytes(hashlib.blake2b(content + words.encode(), digest_size=8).digest(), signed=True)


class Marks:
    """Recognises a row by its content, since the user's rows carry no id of benchlib's.

    A quick mark covers a row's label, its length and some of its bytes. Only rows that share one are hashed whole.
    Rows that are equal throughout are twins: all get the first one's id, and are counted after the epoch.
    """

    def __init__(self, folder: Path) -> None:
        table = (folder / "marks").read_bytes()
        self._marks, self._ids = array("q", table[: len(table) // 2]), array("q", table[len(table) // 2 :])

    def id_of(self, content: bytes, label: int | str) -> int:
        found = self._find(quick_mark(content, label))
        return self._find(whole_mark(content, label)) if found == _SHARED else found

    def _find(self, mark: int) -> int:
        at = bisect_left(self._marks, mark)
        return self._ids[at] if at < len(self._marks) and self._marks[at] == mark else UNKNOWN


def save(folder: Path, quick: Sequence[int], whole: Sequence[int], left_out: Sequence[int]) -> int:
    """Given each row's marks. Ids follow the rows' order. Gives the number of rows that repeat an earlier one."""
    import numpy as np

    is_kept = np.ones(len(quick), bool)
    is_kept[list(left_out)] = False
    ids = np.where(is_kept, np.cumsum(is_kept) - 1, UNKNOWN)
    marks, first, counts = np.unique(quick, return_index=True, return_counts=True)
    sharing = np.isin(quick, marks[counts > 1]) & is_kept
    alike: dict[int, list[int]] = {}
    for mark, its_id in zip(np.asarray(whole)[sharing].tolist(), ids[sharing].tolist(), strict=True):
        alike.setdefault(mark, []).append(its_id)
    of_quick = np.stack([marks, np.where(counts > 1, _SHARED, ids[first])], axis=1)
    of_whole = np.array([(mark, group[0]) for mark, group in alike.items()], np.int64).reshape(-1, 2)
    table = np.concatenate([of_quick, of_whole])
    (folder / "marks").write_bytes(table[np.argsort(table[:, 0])].T.astype(np.int64).tobytes())
    twins = [group for group in alike.values() if group[1:]]
    (folder / "twins.json").write_text(json.dumps(twins))
    return sum(map(len, twins)) - len(twins)


def twins_in(folder: Path) -> list[list[int]]:
    return list(json.loads((folder / "twins.json").read_text()))


class InPlace:
    """Existing shards as the loader of their format sees them."""

    def __init__(self, data: Converted) -> None:
        facts = data.existing
        # The folder on this machine: the user's, or the copy of the one in S3. `Feed.folder` has links to its shards.
        self.root: str = facts["root"] or str(data.payload)
        self.shards: list[str] = facts["shards"]
        self.rows: int = facts["rows"]
        # Whether a limit has left shards out.
        self.is_cut: bool = facts["is_cut"]
        self.notes: dict[str, Any] = facts["notes"]
        self.columns = Columns(facts["content"], facts["label"])
        self._numbers, self._marks = facts["numbers"], Marks(data.folder)
        # What this process has spent on recognising rows, which a plain pipeline does not do.
        self.seconds = 0.0

    def sample(self, row: Any) -> Sample:
        """A row that was left out, or that the shards did not hold, gets an id that no check accepts."""
        started = time.perf_counter()
        try:
            content, label = self.columns.take(row)
        except (Lacking, ValueError):
            return Sample(UNKNOWN, b"", 0)
        number = label if isinstance(label, int) and not self._numbers else self._numbers.get(str(label), UNKNOWN)
        sample = Sample(self._marks.id_of(content, label), content, number)
        self.seconds += time.perf_counter() - started
        return sample

    def id_of(self, row: Any) -> int:
        return self.sample(row).id
