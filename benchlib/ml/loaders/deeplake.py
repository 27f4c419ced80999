"""Deep Lake 4 under torch's DataLoader."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from benchlib.ml import s3
from benchlib.ml.contracts.loading import Feed, Loader, Source
from benchlib.ml.formats.deeplake import OFFLINE, import_deeplake
from benchlib.ml.loaders._common import DATA_LOADER, Collate, sampled


class DeepLake(Loader):
    summary = "Deep Lake 4, by random access. It reports to Sentry; benchlib blocks that with a dead proxy."
    libraries = ("torch", "deeplake")
    imports = ("torch", "deeplake")
    variables = OFFLINE
    format = "deeplake"
    options = DATA_LOADER

    def open(self, feed: Feed) -> Source:
        dataset = import_deeplake().open_read_only(feed.location, creds=s3.credentials() if feed.url else None)
        return sampled(_Rows(dataset, feed.ids), feed, collate_fn=Collate(feed.prepare))


@dataclass
class _Rows:
    dataset: Any
    ids: Sequence[int]

    def __len__(self) -> int:
        return len(self.ids)

    def __getitems__(self, indices: list[int]) -> list[dict[str, Any]]:
        """A batch in one request, which Deep Lake serves faster than the single rows of its .pytorch()."""
        rows = self.dataset[[self.ids[index] for index in indices]]
        ids, labels, data = (rows[name][:] for name in ("id", "label", "data"))
        labels = [label if isinstance(label, bytes) else int(label) for label in labels]
        return [
            {"id": int(sample_id), "data": image, "label": label}
            for sample_id, image, label in zip(ids, data, labels, strict=True)
        ]


COMPONENT = DeepLake()
