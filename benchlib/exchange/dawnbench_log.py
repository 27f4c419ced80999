"""Reading a DAWNBench training log, as people have written them."""

import csv
import re
from decimal import Decimal, InvalidOperation
from pathlib import Path
from typing import NamedTuple

from benchlib.core.contracts import Refusal

_NOT_MEASURED = ("", "-", "nan", "n/a", "na", "none", "null")
_SEPARATORS = "\t;,|"


class Row(NamedTuple):
    line: int
    hours: Decimal
    quality: Decimal


def text_of(path: Path) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise Refusal(f"{path}:{line}: this is not UTF-8 text; save it as UTF-8") from None


def plain(name: str) -> str:
    """`Top-1 accuracy` is `top1Accuracy`."""
    return re.sub(r"[^a-z0-9]", "", name.lower())


def amount(text: str, place: str, name: str) -> Decimal | None:
    """None for what was not measured."""
    if text.strip().lower() in _NOT_MEASURED:
        return None
    if re.fullmatch(r"[1-9]\d{0,2},\d{3}", text.strip()):
        raise Refusal(f"{place}: the comma in {name} `{text}` may mark decimals or thousands; use a point, or nothing")
    try:
        value = Decimal(text.strip().removesuffix("%").removeprefix("$").replace(",", "."))
    except InvalidOperation:
        value = Decimal("nan")
    if not (value.is_finite() and 0 <= value < 1e15):
        raise Refusal(f"{place}: {name} is `{text[:40]}`; write a number of 0 or more")
    return value


def read_log(path: Path, column: str) -> list[Row]:
    """The rows that have a quality, in the file's order."""
    lines = list(enumerate(text_of(path).split("\n"), 1))
    start = next((number for number, line in lines if "hours" in plain(line) and plain(column) in plain(line)), None)
    if start is None:
        raise Refusal(f"{path}:1: no line names the columns hours and {column}; add a header")
    separator = next((mark for mark in _SEPARATORS if mark in lines[start - 1][1]), " ")
    header = list(map(plain, _cells(re.sub("\t+", "\t", lines[start - 1][1]), separator)))
    if not {"hours", plain(column)} <= set(header):
        header = list(map(plain, lines[start - 1][1].split()))
    if header.count("hours") != 1 or header.count(plain(column)) != 1:
        raise Refusal(f"{path}:{start}: the header needs hours and {column} once each, between tabs; correct it")
    rows = []
    for number, line in lines[start:]:
        cells, place = _cells(line, separator), f"{path}:{number}"
        if separator == "\t" and len(line.split()) == len(header) != len(cells):  # lined up with spaces or more tabs
            cells = line.split()
        if not any(cells) or line.startswith("#") or list(map(plain, cells)) == header:
            continue
        if any(cells[len(header) :]) or len(cells) <= max(header.index("hours"), header.index(plain(column))):
            raise Refusal(
                f"{place}: the header has {len(header)} columns and this row {len(cells)}; fill each, or leave it empty"
            )
        hours, quality = (amount(cells[header.index(plain(name))], place, name) for name in ("hours", column))
        if hours is None and quality is not None:
            raise Refusal(f"{place}: this row has a quality and no hours; add them")
        rows += [] if hours is None or quality is None else [Row(number, hours, quality)]
    return rows


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in line.split()]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]
