"""A user's Dataset of encoded audio or video with labels."""

import io
from dataclasses import dataclass
from typing import Any

from benchlib.ml.modalities.files import bundles
from benchlib.ml.modalities.files.bundles import Note, Part, Recipe, Sort


def media_sort(data: bytes) -> Sort | None:
    """None for an image, which FFmpeg would take for a video, and for what neither can read."""
    from PIL import Image, UnidentifiedImageError

    try:
        # Pillow also recognises an MPEG stream, though it cannot decode one.
        if Image.open(io.BytesIO(data)).format != "MPEG":
            return None
    except UnidentifiedImageError:
        pass
    except Exception:  # a damaged image
        return None
    from benchlib.ml.modalities.files import media

    return media.sort_of(data)


@dataclass
class Bundled:
    dataset: Any
    sort: Sort

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: int) -> tuple[bytes, Any]:
        data, label = self.dataset[index]
        return bundles.pack([data], Note(f"item {index}", [Part(self.sort, self.sort, "")], Recipe())), label

    @property
    def class_names(self) -> Any:
        return getattr(self.dataset, "class_names", {})
