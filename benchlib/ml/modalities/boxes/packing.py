"""Detection labels: float32 rows of left, top, right, bottom and class, in the pixels of their image."""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray

from benchlib.core.contracts import Invalid
from benchlib.ml.contracts.loading import Labels
from benchlib.ml.modalities.images.pipeline import Window

Rows = NDArray[np.float32]
# Formats treat an empty value in many ways, so an image without objects has one row of padding.
_PADDING = (0, 0, 0, 0, -1)
_ROW_BYTES, _PIXELS_OFF = 20, 1.0


def pack(rows: Iterable[Sequence[float]]) -> bytes:
    return np.array(list(rows) or [_PADDING], "<f4").tobytes()


def unpack(packed: bytes) -> Rows:
    rows = np.frombuffer(packed, "<f4").reshape(-1, 5)
    return rows[rows[:, 4] >= 0]


class BoxLabels(Labels):
    is_packed, suffix = True, "boxes"

    def padded(self, label: bytes) -> bytes:
        return self._filled(unpack(label)).tobytes()

    def moved(self, label: bytes, window: Window, size: int, flip: bool) -> Rows:
        """A box outside the window shrinks to nothing."""
        rows, (left, top, right, bottom) = unpack(label), window
        corners = (rows[:, :4] - (left, top) * 2) * ((size / (right - left), size / (bottom - top)) * 2)
        if flip:
            corners[:, [0, 2]] = size - corners[:, [2, 0]]
        return self._filled(np.column_stack([corners.clip(0, size), rows[:, 4]]))

    def transformed(self, function: Any, inputs: Any, label: bytes) -> tuple[Any, Rows]:
        inputs, rows = function(inputs, unpack(label))
        return inputs, self._filled(rows)

    def classes(self, label: bytes) -> list[int]:
        return list(map(int, unpack(label)[:, 4]))

    def delivered(self, targets: Any) -> Any:
        return targets[:, :, 4]

    def matches(self, label: bytes, delivered: Any, is_standard: bool) -> bool:
        classes, found = self.classes(label), [value for value in delivered if value >= 0]
        return found == classes if is_standard else set(found) <= set(classes)  # a user's crop may drop boxes

    def _filled(self, rows: Any) -> Rows:
        """One shape for all samples, so that every library can batch them."""
        result = np.full((self.most_bytes // _ROW_BYTES, 5), _PADDING, np.float32)
        result[: len(rows)] = rows
        return result


def check_boxes(sample_id: int, delivered: Rows, expected: Rows) -> None:
    if not abs(delivered - expected).max() <= _PIXELS_OFF:
        raise Invalid(f"wrong boxes: those of id {sample_id} do not lie where its objects do")
