"""Shards that the user already has: where they lie, and how they are read as a dataset."""

import glob
import os
import re
from abc import ABC, abstractmethod
from array import array
from bisect import bisect
from collections.abc import Collection, Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from itertools import islice
from pathlib import Path, PurePosixPath
from typing import Any, ClassVar, NamedTuple

from benchlib.core.clock import time
from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings, load_json
from benchlib.ml import s3
from benchlib.ml.contracts import columns
from benchlib.ml.contracts.columns import Columns, Lacking, as_mapping
from benchlib.ml.contracts.loading import Dataset, Items
from benchlib.store.files import hash_shards
from benchlib.store.inputs import locate

# Shards that the user already has: where they lie, what their rows hold, and how a row is recognised.


# A folder of shards, on this machine or in S3, and the files that a spec's `path` chooses in it.
_WILDCARD = re.compile(r"[*?[]")
_BRACES = re.compile(r"\{(?:(\d+)\.\.(\d+)|([^{}]*,[^{}]*))\}")
_MOST_NAMED = 1_000_000
# What the datasets of existing shards have in common.
_NUMBERED = re.compile(r"(.*?)(\d+)(?:-of-(\d+))?((?:-[0-9a-f]{16})?\.[A-Za-z][\w.]*)")
_SPLIT = re.compile(r"(?<![a-z])(train|val|valid|validation|test)(?![a-z])")
_PLAIN_URL = re.compile(r"s3://[a-z0-9][a-z0-9.-]{1,61}[a-z0-9](/[\w./=*?,{}\[\]-]*)?", re.ASCII)
_MOST_NAMED_CLASSES = 100_000


class Place(ABC):
    """Names are relative to `root`. An empty `pattern` stands for the folder itself."""

    root: str
    pattern: str

    @abstractmethod
    def listed(self, depth: int) -> Collection[str]:
        """The files that lie so many folders down."""

    @abstractmethod
    def has(self, name: str) -> bool: ...

    @abstractmethod
    def read(self, name: str) -> bytes: ...

    @abstractmethod
    def local(self, name: str) -> Path:
        """The file on this machine, which is only to be read."""

    @abstractmethod
    def fingerprint(self, names: Sequence[str]) -> str: ...

    def require(self, names: Sequence[str], lister: str) -> None:
        if lost := [(number, name) for number, name in enumerate(names) if not self.has(name)]:
            more = f", and so are {len(lost) - 1} more" if lost[1:] else ""
            raise Failure(
                f"{self.root}/{lost[0][1]} is missing{more}; it is file {lost[0][0] + 1} of {len(names)} "
                f"in {lister}. Restore it, or name only the files that you have"
            )

    def matching(self, suffixes: tuple[str, ...]) -> list[str]:
        found = []
        for pattern in _expanded(self.pattern or "*"):
            if _WILDCARD.search(pattern):
                names = (name for name in sorted(self.listed(pattern.count("/"))) if PurePosixPath(name).match(pattern))
                found += [name for name in names if name.lower().endswith(suffixes) and not _is_hidden(name)]
            else:
                found.append(pattern)
        self.require(found := list(dict.fromkeys(found)), "`path`" if self.pattern else "the folder")
        return found


class Folder(Place):
    def __init__(self, path: str, folder: Path) -> None:
        named = locate(path, folder)
        if named.is_file():
            root, self.pattern = named.parent, glob.escape(named.name)
        elif named.is_dir():
            root, self.pattern = named, ""
        else:
            head, self.pattern = split_at_pattern(path)
            root = locate(head, folder)
        self.root = str(root.resolve())

    def listed(self, depth: int) -> Collection[str]:
        names = glob.iglob("*/" * depth + "*", root_dir=self.root)
        return [name for name in names if not self.local(name).is_dir()]

    def has(self, name: str) -> bool:
        return os.path.isfile(self.local(name))

    def read(self, name: str) -> bytes:
        return self.local(name).read_bytes()

    def local(self, name: str) -> Path:
        return Path(self.root, name)

    def fingerprint(self, names: Sequence[str]) -> str:
        return hash_shards(self.root, {name: self.local(name) for name in names})


def split_at_pattern(path: str) -> tuple[str, str]:
    """The folders before the first wildcard or brace, or else before the last name; and the rest."""
    parts = path.split("/")
    first = next((at for at, part in enumerate(parts) if is_pattern(part)), len(parts) - 1)
    return "/".join(parts[:first]) or ("/" if first else "."), "/".join(parts[first:])


def is_pattern(text: str) -> bool:
    return bool(_WILDCARD.search(text) or _BRACES.search(text))


def _expanded(pattern: str) -> Iterator[str]:
    """As a shell expands {000..009} and {a,b}."""
    if not (braces := _BRACES.search(pattern)):
        yield pattern
        return
    first, last, listed = braces.groups()
    if not listed and not 0 <= int(last) - int(first) < _MOST_NAMED:
        raise Failure(f"{braces[0]} is no range of shards; write it like {{000..099}}")
    words = listed.split(",") if listed else [str(n).zfill(len(first)) for n in range(int(first), int(last) + 1)]
    for word in words:
        yield from _expanded(pattern[: braces.start()] + word + pattern[braces.end() :])


def _is_hidden(name: str) -> bool:
    return any(part.startswith(".") for part in name.split("/"))


class Shard(NamedTuple):
    name: str
    # What the folder's index says of it, if there is one.
    rows: int | None = None
    size: int | None = None
    entry: Any = None


class Existing(Dataset):
    options: ClassVar = {
        "path": Option(TEXT, "Where the shards lie, on this machine or in S3.", required=True, is_path=True),
        **columns.OPTIONS,
    }
    # The format of the loader that reads it in place.
    format: ClassVar[str]
    # The loader whose environment has `libraries`.
    extra: ClassVar[str | None] = None
    suffixes: ClassVar[tuple[str, ...]] = ()
    # The file that lists its shards, where a folder has one.
    index: ClassVar[str | None] = None

    @abstractmethod
    def rows(self, file: Path, shard: Shard, wanted: Columns) -> Iterator[Any]:
        """In their stored order, a few at a time. It writes nothing beside the file, and raises if that is damaged."""

    def listed(self, index: Any, place: Place) -> list[Shard]:
        """The shards that its index names."""
        raise NotImplementedError

    def own_index(self, shards: Sequence[Shard]) -> Any:
        """The index that its loader is given in place of the user's, if any."""

    def reading_notes(self, files: Sequence[Path], shards: Sequence[Shard]) -> dict[str, Any]:
        """What its loader has to know to read these in place."""
        return {}

    def label_names(self, file: Path, wanted: Columns) -> Mapping[int, str]:
        return {}

    def shards(self, place: Place) -> list[Shard]:
        if index := self._index_in(place):
            with _understanding(f"{place.root}/{index}"):
                shards = self.listed(load_json(place.read(index)), place)
            if strays := [name for name, *_ in shards if name.startswith("/") or ".." in name.split("/")]:
                raise Failure(f"{place.root}/{index} names {strays[0]}, outside its folder; write the index again")
            place.require([shard.name for shard in shards], index)
        else:
            shards = [Shard(name) for name in place.matching(self.suffixes)] if self.suffixes else []
        if not shards:
            raise Failure(self._why_none(place))
        return shards

    def names(self, place: Place) -> list[str]:
        """All its files."""
        return [*filter(None, [self._index_in(place)]), *(shard.name for shard in self.shards(place))]

    def _index_in(self, place: Place) -> str | None:
        return self.index if self.index and not place.pattern and place.has(self.index) else None

    def _why_none(self, place: Place) -> str:
        if not self.suffixes and place.pattern:
            return f"{place.root}/{place.pattern} is no folder; name the one that holds {self.index}"
        endings = self.suffixes or (f"/{self.index}",)
        below = sorted({name.partition("/")[0] for name in place.listed(1) if name.lower().endswith(endings)})
        fix = f"name one of its folders: {', '.join(below[:6])}" if below else "check `path` and the dataset's `name`"
        sought = f"{' or '.join(self.suffixes)} file" if self.suffixes else f"{self.index} that lists a shard"
        return f"{place.root}/{place.pattern} has no {sought}; {fix}"

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        if s3.is_url(path := options["path"]):
            if not _PLAIN_URL.fullmatch(path):  # each library has its own way with other characters
                yield "path", "it is no plain S3 URL; write s3://BUCKET/PREFIX in letters, digits, dots and dashes"
        elif re.match(r"\w+://|pipe:", path):
            yield "path", "benchlib cannot read from there; write a folder, or s3://BUCKET/PREFIX"
        else:
            try:
                self.shards(Folder(path, folder))
            except (Failure, OSError) as failure:
                yield "path", str(failure)

    def likely_mistakes(self, options: Settings, folder: Path) -> Iterator[str]:
        with suppress(Failure, OSError):  # its review says so
            yield from () if s3.is_url(options["path"]) else self.likely_mistakes_at(Folder(options["path"], folder))

    def likely_mistakes_at(self, place: Place) -> Iterator[str]:
        """About a folder that is taken whole, with no index to say what belongs."""
        if place.pattern or self._index_in(place):
            return
        names = [shard.name for shard in self.shards(place)]
        if len(splits := sorted({found[0] for name in names if (found := _SPLIT.search(name.lower()))})) > 1:
            yield f"the shards mix the splits {', '.join(splits)}; to take one, end `path` with /*{splits[0]}*"
        for gap in _gaps(names):
            yield f"the shards' numbers show that {gap} is missing; restore it, or name the others in `path`"

    def extent(self, options: Settings, folder: Path) -> tuple[int, int]:
        """Counting the rows would take reading them, so all count as one."""
        if s3.is_url(options["path"]):
            return 0, 0
        place = Folder(options["path"], folder)
        return 1, sum(place.local(name).stat().st_size for name in self.names(place))

    def open(self, options: Settings, folder: Path) -> Items:
        return Rows(self, options, Folder(options["path"], folder), None)

    def describe(self, items: "Rows", index: int) -> str:
        return items.describe(index)


@contextmanager
def _understanding(index: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, LookupError, TypeError) as error:
        cause = f"it has no {error}" if isinstance(error, KeyError) else error
        raise Failure(f"{index} is no index of this format ({cause}); check the dataset's `name`") from None


def _gaps(names: list[str]) -> Iterator[str]:
    """The first missing name of each numbered series."""
    series: dict[tuple[str, str | None], dict[int, re.Match[str]]] = {}
    for found in filter(None, map(_NUMBERED.fullmatch, names)):
        series.setdefault((found[1], found[3]), {})[int(found[2])] = found
    for (stem, total), known in series.items():
        first = min(known)
        numbers = range(min(first, int(int(total) in known)), int(total)) if total else range(first, max(known))
        if (number := next((number for number in numbers if number not in known), None)) is not None:
            yield f"{stem}{number:0{len(known[first][2])}}{f'-of-{total}' if total else ''}{known[first][4]}"


class Rows:
    """Existing shards as a dataset's items. One pass counts, marks and times the rows, and a second hands them out."""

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
        self.quick_marks.append(columns.quick_mark(content, label))
        self.whole_marks.append(columns.whole_mark(content, label))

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
