"""Existing shards as the loader of their format sees them."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from benchlib.core.clock import time
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Feed, Sample
from benchlib.ml.existing.columns import Columns, Lacking
from benchlib.ml.existing.marks import UNKNOWN, Marks


class InPlace:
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

    def private_folder(self, feed: Feed, index: str) -> Path:
        """For a library that writes beside the shards: links to them, or only to the index if it is to fetch them."""
        for name in [index, *([] if feed.url else self.shards)]:
            (feed.cache / name).parent.mkdir(parents=True, exist_ok=True)
            with suppress(FileExistsError):  # another rank was first
                (feed.cache / name).symlink_to(feed.folder / name)
        return feed.cache
