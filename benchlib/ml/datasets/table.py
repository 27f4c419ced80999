"""The user's own files, listed in a CSV file."""

import csv
import io
import re
import unicodedata
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import ClassVar

from benchlib.core.options import TEXT, Option, list_of
from benchlib.core.settings import Settings
from benchlib.ml.datasets._named_files import DECODING, Mistake, NamedFiles, Row, and_more
from benchlib.store.inputs import locate

_SEPARATORS = ",;\t|"
# A title may stand above the header.
_ROWS_SEARCHED = 50
# pandas writes whole numbers so once their column has had a gap.
_WITH_POINT = re.compile(r"^([0-9]+)[.,]0{1,2}$")

# Each row's line in the file, and its cells.
_Lines = Iterator[tuple[int, list[str]]]


class Table(NamedFiles):
    summary = "Your own images with masks, audio, video or other files. Each row of a CSV file is a sample."
    options: ClassVar = {
        "path": Option(TEXT, "The CSV file.", required=True, is_path=True),
        "files": Option(list_of(TEXT, at_least=1), "The columns that hold the paths of files.", required=True),
        "label": Option(TEXT, "The column that holds the class."),
        "root": Option(TEXT, "The folder that the paths start from. Default: that of the CSV file.", is_path=True),
        **DECODING,
    }

    def root(self, options: Settings, folder: Path) -> Path:
        return locate(options["root"], folder) if options["root"] else locate(options["path"], folder).parent

    def files(self, options: Settings, folder: Path) -> dict[str, Path]:
        return {"": locate(options["path"], folder)} | super().files(options, folder)

    def rows(self, options: Settings, folder: Path) -> list[Row]:
        file, count = locate(options["path"], folder), len(options["files"])
        wanted = [*options["files"], *([options["label"]] if options["label"] else [])]
        header, lines = _below_header(file, wanted)
        places, rows = [_keys(header).index(_key(name)) for name in wanted], []
        for line, cells in lines:
            where = f"{file.name} line {line}"
            if cells == header:  # several tables were joined
                continue
            if any(cells[len(header) :]):
                raise Mistake("path", f"{where} has more cells than the header; quote any that holds the separator")
            values = [cells[place] if place < len(cells) else "" for place in places]
            if "" in values:
                raise Mistake("path", f"{where} has no `{wanted[values.index('')]}`; fill it in, or remove the row")
            paths = [path.replace("\\", "/") for path in values[:count]]
            rows.append(Row(where, paths, _WITH_POINT.sub(r"\1", "".join(values[count:]))))
        if not rows:
            raise Mistake("path", f"{file.name} has no rows below its header; add one for each sample")
        return rows

    def likely_mistakes(self, options: Settings, folder: Path) -> Iterator[str]:
        rows = self.rows(options, folder)
        yield from islice(_respelled(rows), 1)
        firsts: dict[tuple[str, ...], Row] = {}
        if repeats := [row for row in rows if firsts.setdefault(tuple(row.paths), row) is not row]:
            both = f"{repeats[0].name} has the same files as {firsts[tuple(repeats[0].paths)].name}"
            yield f"{both}{and_more(len(repeats), 'repeats')}; each row counts as a sample"


def _respelled(rows: list[Row]) -> Iterator[str]:
    """Only a warning, since `a` and `A` can be two classes."""
    spellings: dict[str, Row] = {}
    for row in rows:
        first = spellings.setdefault(_key(unicodedata.normalize("NFKC", row.label)).rstrip("."), row)
        if first.label != row.label:
            both = f"{first.label!r} in {first.name} and {row.label!r} in {row.name}"
            yield f"{both} count as two classes; if they are one, spell them alike"


def _below_header(file: Path, wanted: list[str]) -> tuple[list[str], _Lines]:
    """The header is the first row that has all the wanted columns, and its separator is the file's."""
    text, keys, nearest = _text(file), set(_keys(wanted)), list[str]()
    for separator in sorted(_SEPARATORS, key=text.count, reverse=True):
        stream = io.StringIO(text)
        for line, cells in islice(_lines(stream, separator, file, strict=False), _ROWS_SEARCHED):
            if keys <= set(_keys(cells)):
                if twice := [name for name in wanted if _keys(cells).count(_key(name)) > 1]:
                    raise Mistake("path", f"{file.name} line {line} has the column `{twice[0]}` twice; rename one")
                return cells, _lines(stream, separator, file, strict=True)
            nearest = max(nearest, cells, key=lambda row: (len(keys.intersection(_keys(row))), len(row)))
    absent = next(name for name in wanted if _key(name) not in _keys(nearest))
    found = f"its header seems to be {', '.join(nearest)[:200]!r}" if nearest else "it is empty"
    raise Mistake("files", f"{file.name} has no column `{absent}`, as {found}; name the columns as its header does")


def _text(file: Path) -> str:
    try:
        return file.read_text("utf-8-sig")
    except OSError as error:
        raise Mistake("path", f"cannot read {file}: {error.strerror}; name a CSV file, relative to the spec") from None
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Mistake("path", f"{file.name} line {line} is not UTF-8 text; save the table as CSV UTF-8") from None


def _lines(stream: io.StringIO, separator: str, file: Path, strict: bool) -> _Lines:
    """From the stream's place on. Unless it is strict, a quote that is left open swallows the rows after it."""
    reader = csv.reader(stream, delimiter=separator, skipinitialspace=True, strict=strict)
    first = line = stream.getvalue().count("\n", 0, stream.tell()) + 1
    try:
        for cells in reader:
            if any(cells := [cell.strip() for cell in cells]):
                yield line, cells
            line = first + reader.line_num
    except csv.Error as error:
        raise Mistake("path", f"{file.name} line {line} cannot be read: {error}; check its quotes") from None


def _key(name: str) -> str:
    return " ".join(name.casefold().replace("_", " ").split())


def _keys(names: list[str]) -> list[str]:
    return list(map(_key, names))


COMPONENT = Table()
