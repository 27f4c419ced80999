"""Our CSV files: their own columns, and writing and reading them so that text stays text, in a spreadsheet too."""

import csv
import io
import re
from collections.abc import Iterable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any

from benchlib.core.text import printable
from benchlib.core.turns import TIMING
from benchlib.store.files import encoded
from benchlib.store.ownership import write_output

if TYPE_CHECKING:
    import pandas as pd

TRIAL_COLUMNS = ("trial", "repeat", "status", "reason")
TRIAL_DETAILS = ("attempt", "started", "finished", "configuration", "smoke")
MACHINE_COLUMNS = ("host", "hardware", "interrupted", TIMING)
SUMMARY_COLUMNS = ("metric", "n", "value", "low", "high", "ratio", "ratio_low", "ratio_high", "verdict")
SUMMARY_DETAILS = ("detectable", "repeats_needed", "note", "configuration", "smoke")
COLUMNS = {*TRIAL_COLUMNS, *MACHINE_COLUMNS, *TRIAL_DETAILS, *SUMMARY_COLUMNS, *SUMMARY_DETAILS}
_TEXT = {"trial", "configuration", "other", "reason", "note", "verdict", "host"}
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


def frame_of(rows: list[dict[str, str]]) -> "pd.DataFrame":
    """pandas' own reader would take the label 2.10 for 2.1, and `none` or NA for a gap."""
    import pandas as pd  # only the Python API waits for this import

    texts = pd.DataFrame(rows, dtype=object)
    return pd.DataFrame({name: _typed(str(name), cells.mask(cells == "")) for name, cells in texts.items()})


def _typed(name: str, cells: "pd.Series[str]") -> "pd.Series[float] | pd.Series[str] | pd.Series[bool]":
    """Numbers only where that loses nothing of what was written."""
    import pandas as pd

    if name in _TEXT:
        return cells
    if cells.isin(["true", "false"]).all():
        return cells == "true"
    numbers = pd.to_numeric(cells, errors="coerce")
    pairs = zip(cells.dropna(), numbers[cells.notna()], strict=True)
    return numbers if all(text in (f"{value:.12g}", f"{value:.0f}", str(value)) for text, value in pairs) else cells
