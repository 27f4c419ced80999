"""LitData's own path for tokens."""

from typing import Any

from benchlib.ml.contracts.converted import read_labels
from benchlib.ml.contracts.loading import Feed
from benchlib.ml.formats.files import INDEX
from benchlib.ml.modalities.tokens.blocks import stored_ids


def item_loader(feed: Feed) -> Any:
    """Its TokensLoader, with each block in a row like that of any other sample. None unless the samples are tokens."""
    if not (blocks := stored_ids(feed.labels)):
        return None
    import litdata
    import numpy as np

    labels = np.array(read_labels(feed.folder / INDEX))

    # LitData holds the class's name against the one that wrote the chunks.
    class TokensLoader(litdata.TokensLoader):  # type: ignore[misc]
        def load_item_from_chunk(self, index: int, *place: Any) -> dict[str, Any]:
            return {"id": int(index), "data": super().load_item_from_chunk(index, *place), "label": int(labels[index])}

    return TokensLoader(blocks.length)
