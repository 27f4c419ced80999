"""Recognising a row by its content, since the user's rows carry no id of benchlib's.

A quick mark covers a row's label, its length and some of its bytes. Only rows that share one are hashed whole.
Rows that are equal throughout are twins: all get the first one's id, and are counted after the epoch.
"""

import hashlib
import json
from array import array
from bisect import bisect_left
from collections.abc import Sequence
from pathlib import Path

UNKNOWN = -1
FILES = ("marks", "twins.json")
_SHARED = -2
_BYTES_LOOKED_AT = 128


def quick_mark(content: bytes, label: int | str) -> int:
    return _mark(content[:: len(content) // _BYTES_LOOKED_AT + 1], f"{len(content)} {label}")


def whole_mark(content: bytes, label: int | str) -> int:
    return _mark(hashlib.sha256(content).digest(), f"whole {label}")


def _mark(content: bytes, words: str) -> int:
    return int.from_bytes(hashlib.blake2b(content + words.encode(), digest_size=8).digest(), signed=True)


class Marks:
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
