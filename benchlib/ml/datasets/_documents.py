"""The documents in a file of plain text, JSON Lines or Parquet, one at a time."""

import gzip
import json
import zlib
from collections.abc import Collection, Iterator
from itertools import groupby
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Failure, Invalid
from benchlib.core.nesting import load_json
from benchlib.ml.existing.columns import TOKENS_ADVICE

_PLAIN, _JSON_LINES = (".txt", ".text", ".raw"), (".jsonl", ".ndjson", ".json")
SUFFIXES = (*_PLAIN, *_JSON_LINES, ".parquet", ".txt.gz", ".jsonl.gz", ".json.gz")
_ROWS_AT_ONCE, _BUFFER_BYTES = 256, 1 << 20


def documents(path: Path, column: str, split_at: str) -> Iterator[str]:
    """Without the blank ones."""
    name = path.name.lower().removesuffix(".gz")
    if name.endswith(_PLAIN):
        texts = _plain(path, split_at)
    else:
        texts = _json_lines(path, column) if name.endswith(_JSON_LINES) else _parquet(path, column)
    return (text for text in texts if text and not text.isspace())


def _lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each with its place, for a message."""
    number, opener = 0, gzip.open if path.suffix.lower() == ".gz" else open
    try:
        # A strict decoder would fail a whole buffer ahead of the faulty line.
        with opener(path, "rt", encoding="utf-8-sig", errors="surrogateescape") as stream:
            for number, line in enumerate(stream, 1):
                place = f"{path}, line {number}"
                if not _is_unicode(line) or (number == 1 and "\0" in line):
                    raise Invalid(f"{place}: this is not UTF-8 text; save the file as UTF-8")
                yield place, line.removesuffix("\n")
    except (OSError, EOFError, zlib.error) as error:
        raise Invalid(f"{path}, line {number + 1}: cannot read on ({error}); restore the file") from None


def _is_unicode(text: str) -> bool:
    try:
        text.encode()
    except UnicodeError:
        return False
    return True


def _plain(path: Path, split_at: str) -> Iterator[str]:
    lines = (line for _, line in _lines(path))
    if split_at == "paragraph":
        return ("\n".join(run) for _, run in groupby(lines, lambda line: not line.strip()))
    return lines if split_at == "line" else iter(["\n".join(lines).strip("\n")])


def _json_lines(path: Path, column: str) -> Iterator[str]:
    for place, line in _lines(path):
        if not line.strip():
            continue
        try:
            row = load_json(line)
        except json.JSONDecodeError as error:
            fault = f"{error.msg.lower()}: column {error.colno}"
            raise Invalid(f"{place}: this is not JSON ({fault}); write one whole object on each line") from None
        if not isinstance(row, dict):
            raise Invalid(f'{place}: this is no JSON object; write one on each line, like {{"{column}": "…"}}')
        yield _text(row[_named(column, row, place)], column, place)


def _parquet(path: Path, column: str) -> Iterator[str]:
    try:
        import pyarrow.parquet
    except ImportError:
        raise Failure(f"reading {path.name} needs pyarrow; run: pip install pyarrow") from None
    number = 0
    try:
        with pyarrow.parquet.ParquetFile(path, buffer_size=_BUFFER_BYTES, pre_buffer=False) as file:
            name = _named(column, file.schema_arrow.names, str(path))
            for batch in file.iter_batches(_ROWS_AT_ONCE, columns=[name], use_threads=False):
                for value in batch.column(0).to_pylist():
                    number += 1
                    yield _text(value, column, f"{path}, row {number}")
    except (OSError, UnicodeError, pyarrow.ArrowException) as error:
        fault = " ".join(str(error).split())
        raise Invalid(f"{path}, from row {number + 1}: cannot read it as Parquet ({fault}); restore the file") from None


def _named(column: str, names: Collection[str], place: str) -> str:
    found = column if column in names else next((name for name in names if name.lower() == column.lower()), None)
    if found is None:
        raise Invalid(f"{place}: there is no `{column}`, only {', '.join(names) or 'nothing'}; set `dataset.column`")
    return found


def _text(value: Any, column: str, place: str) -> str:
    if isinstance(value, list) and value and isinstance(value[0], int):
        raise Invalid(f"{place}: `{column}` holds tokens, not text; {TOKENS_ADVICE}")
    if not isinstance(value, str):
        found = "null" if value is None else type(value).__name__
        raise Invalid(f"{place}: `{column}` is {found}, not text; repair it, or set `dataset.column`")
    if not _is_unicode(value):
        raise Invalid(f"{place}: `{column}` holds half of a surrogate pair, which is no character; repair it")
    return value
