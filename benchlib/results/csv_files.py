"""CSV files whose text stays text in a spreadsheet."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Any

from benchlib.core.text import printable
from benchlib.store.files import encoded
from benchlib.store.ownership import write_output

_NUMBER = re.compile(r"[-+]?(\d+\.?\d*|\.\d+)([eE][-+]?\d+)?")
# The apostrophe is here so that reading can tell a guard from text that began with one.
_NEEDS_GUARD = re.compile(r"\s*[=+\-@]|['\t\r]")
# Each table is its name, its columns and its rows.
ExtraTables = Iterator[tuple[str, Sequence[str], Iterable[Mapping[str, Any]]]]


def write_csv(path: Path, columns: Sequence[str], rows: Iterable[Mapping[str, Any]]) -> None:
    write_output(path, encoded(csv_text([columns, *([row.get(column) for column in columns] for row in rows)])))


def csv_text(rows: Iterable[Iterable[Any]]) -> str:
    buffer = io.StringIO()
    csv.writer(buffer).writerows(map(_cell, row) for row in rows)
    return buffer.getvalue()


def own_columns(names: Iterable[str], taken: set[str], prefix: str) -> dict[str, str]:
    """A column for each name. One that would hide another column gets a prefix, as `setting.n` does."""
    return {name: f"{prefix}.{name}" if name in taken else name for name in names}


def read_csv(path: Path) -> list[dict[str, str]]:
    csv.field_size_limit(2**30)
    with path.open(encoding="utf-8-sig", newline="") as stream:
        columns, *rows = ([cell.removeprefix("'") for cell in row] for row in csv.reader(stream))
    return [dict(zip(columns, row, strict=True)) for row in rows]


def _cell(value: Any) -> str:
    if value is None:
        return ""
    if isinstance(value, float):
        return f"{value:.12g}"
    text = printable(str(value), kept="\t\r\n")
    return f"'{text}" if _NEEDS_GUARD.match(text) and not _NUMBER.fullmatch(text) else text
