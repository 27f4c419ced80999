"""The items of a user's own Dataset, whatever they are. Those that hold PIL images get the transform."""

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from benchlib.core.contracts import Unsupported
from benchlib.core.settings import Settings
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.modalities import Modality, Pairs
from benchlib.ml.modalities.images import Images, image_size


class Items(Modality):
    is_encoded, takes_transform = False, True
    preload, quality_metrics, step_inputs = Images.preload, Images.quality_metrics, "arrays"

    def summarise(self, found: Iterator[tuple[int, Any]], name: Callable[[int], str], data: Converted) -> list[str]:
        from benchlib.ml.modalities.images.items import note_pictures

        return note_pictures(found, name, data)

    def prepare(self, data: Converted, settings: Settings, make_own: Callable[..., Any] | None) -> Any:
        from benchlib.ml.modalities.images import preparation

        masks = data.details.get("masks", [])
        transform = preparation.make_transform(settings, image_size(settings, data), make_own, self.labels(data), masks)
        return preparation.OnItems(transform, masks)

    def pairs(self, data: Converted, read: Callable[[int], Any], chosen: Sequence[int], shape: Any, most: int) -> Pairs:
        return len(chosen), lambda index: _as_pair(read(chosen[index]))


def _as_pair(item: Any) -> list[Any]:
    import numpy as np

    is_pair = isinstance(item, tuple | list) and len(item) == 2
    if not (is_pair and all(hasattr(part, "shape") or np.isscalar(part) for part in item)):
        raise Unsupported("each item of your dataset must be a pair of tensors, arrays or numbers: input and target")
    return [np.asarray(part) for part in item]


MODALITY = Items()
