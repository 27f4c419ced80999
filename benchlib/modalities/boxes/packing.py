"""Detection labels: float32 rows of left, top, right, bottom and class, in the pixels of their image."""

from collections.abc import Iterable, Sequence

import numpy as np
from numpy.typing import NDArray

from benchlib.modalities.images.pipeline import Window

Boxes = NDArray[np.float32]
# Formats treat an empty value in many ways, so an image without objects has one row of padding.
_PADDING = (0, 0, 0, 0, -1)


def pack(rows: Iterable[Sequence[float]]) -> bytes:
    return np.array(list(rows) or [_PADDING], "<f4").tobytes()


def unpack(packed: bytes) -> Boxes:
    rows = np.frombuffer(packed, "<f4").reshape(-1, 5)
    return rows[rows[:, 4] >= 0]


def padded(rows: Boxes, length: int) -> Boxes:
    """One shape for all samples, so that every library can batch them."""
    result = np.full((length, 5), _PADDING, np.float32)
    result[: len(rows)] = rows
    return result


def moved(rows: Boxes, window: Window, size: int, flip: bool) -> Boxes:
    """As they lie once `window` is scaled to a square of `size`. A box outside it shrinks to nothing."""
    left, top, right, bottom = window
    corners = (rows[:, :4] - (left, top) * 2) * ((size / (right - left), size / (bottom - top)) * 2)
    if flip:
        corners[:, [0, 2]] = size - corners[:, [2, 0]]
    return np.column_stack([corners.clip(0, size), rows[:, 4]]).astype(np.float32)
