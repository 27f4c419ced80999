"""Existing shards as a dataset's items. One pass counts, marks and times their rows, and a second hands them out."""

from array import array
from bisect import bisect
from collections.abc import Iterator
from itertools import islice
from typing import Any

from benchlib.core.clock import time
from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.settings import Settings
from benchlib.ml.existing import marks
from benchlib.ml.existing.columns import Columns, Lacking, as_mapping
from benchlib.ml.existing.dataset import Existing, Shard
from benchlib.ml.existing.places import Place

_MOST_NAMED_CLASSES = 100_000


class Rows:
    def __init__(self, dataset: Existing, options: Settings, place: Place, limit: int | None) -> None:
        """With a limit, it takes the first shards that together hold so many rows."""
        self.dataset, self.place, self.columns = dataset, place, Columns.of(options)
        self.shards: list[Shard] = []
        self.quick_marks, self.whole_marks = array("q"), array("q")
        # For fetching the shards and taking their rows out, while nothing else runs.
        self.seconds = 0.0
        self._starts: list[int] = []
        self._lacking: dict[int, str] = {}
        self._names: set[str] = set()
        self._labels: set[int | str] = set()
        for shard in (offered := dataset.shards(place)):
            if not limit or len(self) < limit:
                self._survey(shard)
        self.is_cut = len(self.shards) < len(offered)
        # Labels that cannot be class numbers as they are get one, in sorted order.
        is_named = any(isinstance(label, str) or label < 0 for label in self._labels)
        self.numbers = {name: at for at, name in enumerate(sorted(map(str, self._labels)))} if is_named else {}
        self.class_names = {number: name for name, number in self.numbers.items()}
        self.class_names = self.class_names or dict(dataset.label_names(place.local(offered[0].name), self.columns))
        self.columns.content = [name for name in self.columns.content if self._was_seen(name)]
        self.columns.label = [name for name in self.columns.label if self._was_seen(name)]
        self._next, self._rest = 0, (row for shard in self.shards for row in self._read(shard))

    def __len__(self) -> int:
        return len(self.quick_marks)

    def __getitem__(self, index: int) -> tuple[bytes, int]:
        row, self._next = next(islice(self._rest, index - self._next, None)), index + 1
        if index in self._lacking:
            return b"", 0  # which cannot be decoded, and so is left out and named
        content, label = self.columns.take(row)
        return content, self.numbers[str(label)] if self.numbers else int(label)

    def describe(self, index: int) -> str:
        number = bisect(self._starts, index) - 1
        lacks = f" (no {self._lacking[index]})" if index in self._lacking else ""
        return f"row {index - self._starts[number]} of {self.shards[number].name}{lacks}"

    @property
    def _fix(self) -> str:
        return self.columns.advice(self._names)

    def _was_seen(self, name: str) -> bool:
        return name in self._names or name.partition(".")[0] in self._names

    def _survey(self, shard: Shard) -> None:
        self._starts.append(len(self))
        self.shards.append(shard)
        started = time.perf_counter()
        for row in self._read(shard):
            self.seconds += time.perf_counter() - started
            self._note(row)
            started = time.perf_counter()
        if len(self) and not self._labels:
            found = ", ".join(sorted(name for name in self._names if not name.startswith("__"))[:12])
            raise Failure(f"no row of {shard.name} has both an image and a label. Its rows have {found}; {self._fix}")

    def _note(self, row: Any) -> None:
        self._names.update(as_mapping(row))
        try:
            content, label = self.columns.take(row)
            self._labels.add(label)
        except Lacking as lacking:
            self._lacking[len(self)], content, label = str(lacking), b"", 0
        except ValueError:  # its JSON is damaged
            self._lacking[len(self)], content, label = "readable JSON", b"", 0
        except Unsupported as limit:
            raise Unsupported(f"{self.describe(len(self))}: {limit}; {self._fix}") from None
        if isinstance(label, str) and len(self._labels) > _MOST_NAMED_CLASSES:
            raise Failure(f"the rows have over {_MOST_NAMED_CLASSES:,} labels, which are no classes; {self._fix}")
        self.quick_marks.append(marks.quick_mark(content, label))
        self.whole_marks.append(marks.whole_mark(content, label))

    def _read(self, shard: Shard) -> Iterator[Any]:
        file, count = self.place.local(shard.name), 0
        try:
            for row in self.dataset.rows(file, shard, self.columns):
                yield row
                count += 1
            if shard.rows not in (None, count):
                raise ValueError(f"{self.dataset.index} gives it {shard.rows} rows")
            if shard.size not in (None, size := file.stat().st_size):
                raise ValueError(f"it has {size} bytes, and {self.dataset.index} gives it {shard.size}")
        except Exception as error:  # each library raises its own kinds
            cause = " ".join(str(error).split())[:120] or type(error).__name__
            raise Failure(f"{shard.name} cannot be read from row {count} on ({cause}); repair or remove it") from error
