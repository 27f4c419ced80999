"""DAWNBench entries as rows of entries.csv."""

import csv
import json
import re
from collections import Counter
from contextlib import suppress
from datetime import date
from decimal import Decimal, InvalidOperation
from itertools import pairwise
from pathlib import Path
from typing import Any, NamedTuple

from benchlib.core.contracts import Refusal
from benchlib.core.settings import load_json
from benchlib.core.traits import Race
from benchlib.results.dawnbench import COLUMNS, CONTESTS
from benchlib.store.inputs import walk

# Reading a DAWNBench training log, as people have written them.
_NOT_MEASURED = ("", "-", "nan", "n/a", "na", "none", "null")
_SEPARATORS = "\t;,|"

ENTRY_COLUMNS = (
    *("task", "mode", "name", "hours", "cost", "latency_ms", "cost_per_10k_items"),
    *("quality", "quality_metric", "target", "scenario", "model", "hardware", "framework", "author", "date", "note"),
)
_E_MAIL = re.compile(r"[<(]?(mailto:)?[\w.+%-]{1,64}@(?!\d+\.)[\w-]+(\.[\w-]+)*\.[^\W\d_]{2,}(?![^\W_])[>)]?")
Row = dict[str, Any]


class _LogRow(NamedTuple):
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


def _read_log(path: Path, column: str) -> list[_LogRow]:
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
        rows += [] if hours is None or quality is None else [_LogRow(number, hours, quality)]
    return rows


def _cells(line: str, separator: str) -> list[str]:
    if separator == " ":
        return [cell.strip('"') for cell in line.split()]
    return [cell.strip() for cell in next(csv.reader([line], delimiter=separator), [])]


def key_of(row: Row) -> tuple[str, str, str]:
    """A name may recur in other tasks and modes."""
    return row["task"], row["mode"], row["name"]


def read_entries(folder: Path) -> tuple[list[Row], list[Path]]:
    """With the logs that belong to none. Raises one Refusal with the problems of all."""
    if not folder.is_dir():
        raise Refusal(f"{folder}: this is no folder; name one that holds TASK/train/NAME.json")
    files = [file for file in walk(folder) if file.parent.resolve().name.lower() in list(Race)]
    logs = {(file.parent, file.stem.lower()): file for file in files if file.suffix.lower() == ".tsv"}
    rows: dict[Path, Row] = {}
    complaints: list[str] = []
    for file in (path for path in files if path.suffix.lower() == ".json"):
        try:
            rows[file] = _Entry(file).row(logs.pop((file.parent, file.stem.lower()), None))
        except Refusal as refusal:
            complaints += refusal.args
    if complaints or not rows:
        raise Refusal(*complaints or [f"{folder}: no entry is here; name a folder that holds TASK/train/NAME.json"])
    namesakes = Counter(map(key_of, rows.values()))
    for file, row in rows.items():
        if namesakes[key_of(row)] > 1:
            row["name"] = _E_MAIL.sub("", str(file.relative_to(folder)))
    return list(rows.values()), list(logs.values())


class _Entry:
    def __init__(self, file: Path) -> None:
        self._file, self._text = file, text_of(file)
        try:
            content = load_json(self._text, parse_float=Decimal, strict=False)
        except json.JSONDecodeError as error:
            raise Refusal(f"{file}:{error.lineno}: this is not JSON: {error.msg}; correct it") from None
        if not isinstance(content, dict):
            raise Refusal(f"{file}:1: an entry is a JSON object; put its keys in braces")
        self._fields = {plain(key): value for key, value in content.items()}
        misc = self._fields.get("misc")
        # What `benchlib export` adds.
        exported = misc.get("benchlib") if isinstance(misc, dict) else None
        self._exported: dict[str, Any] = exported if isinstance(exported, dict) else {}
        self._notes: list[str] = []

    def row(self, log: Path | None) -> Row:
        folder = self._file.parent.resolve()
        task, metric, target = self._goal(folder.parent.name)
        row: Row = {"task": task, "mode": folder.name.lower(), "name": self._file.stem}
        row |= {name: self._fields.get(name) or "" for name in ("model", "hardware", "framework", "author")}
        row = {name: " ".join(_E_MAIL.sub("", str(text)).split()) for name, text in row.items()}
        row["name"] = row["name"] or "unnamed"
        figures = self._training(log, metric, target) if row["mode"] == Race.TO_QUALITY else self._inference(metric)
        figures["target"] = target
        row |= {name: float(value) for name, value in figures.items() if value is not None}
        row["scenario"] = str(self._exported.get("scenario", ""))
        return row | {"quality_metric": metric, "date": self._date(), "note": "; ".join(self._notes)}

    def _goal(self, folder: str) -> tuple[str, str, Decimal | None]:
        contest = CONTESTS.get(plain(folder))
        if (metric := str(self._exported.get("qualityMetric"))) in COLUMNS:
            target = amount(str(self._exported.get("target")), self._place("target"), "target")
            return contest.name if contest else folder, metric, target
        if not contest:
            names = ", ".join(known.name for known in CONTESTS.values())
            raise Refusal(f"{self._file}:1: the task `{folder}` has no known target; name its folder one of {names}")
        return contest.name, contest.metric, Decimal(str(contest.target))

    def _training(self, log: Path | None, metric: str, target: Decimal | None) -> dict[str, Decimal | None]:
        rows, price = _read_log(log, COLUMNS[metric][0]) if log else [], self._number("costPerHour")
        if not rows or not target:
            self._notes.append("its log has no evaluation" if log else "it has no .tsv log of the same name")
            self._notes += [f"the run was {self._exported['status']}"] if "status" in self._exported else []
            return {}
        best = max(rows, key=lambda row: row.quality)
        scale = self._scale(best.quality, metric, f"{log}:{best.line}")
        first = next((row for row in rows if row.quality / scale >= target), None)
        if not first:
            self._notes.append(f"never reached {target}: its best {metric} was {float(best.quality / scale):.4g}")
            return {"quality": best.quality / scale}
        if any(later.hours < earlier.hours for earlier, later in pairwise(rows[: rows.index(first) + 1])):
            self._notes.append("its hours fall before the target, so they are no running total")
            return {"quality": first.quality / scale}
        cost = None if price is None else price * first.hours
        return {"hours": first.hours, "cost": cost, "quality": first.quality / scale}

    def _inference(self, metric: str) -> dict[str, Decimal | None]:
        # DAWNBench's own example for CIFAR-10 says `accuracy`.
        column = COLUMNS[metric][0] if plain(COLUMNS[metric][0]) in self._fields else metric
        cost, quality = self._number("cost"), self._number(column)
        if quality is None:
            self._notes.append("it states no quality")
        return {
            "latency_ms": self._number("latency"),
            "cost": cost,
            "cost_per_10k_items": cost and cost * 10_000,
            "quality": quality and quality / self._scale(quality, metric, self._place(column)),
        }

    def _scale(self, highest: Decimal, metric: str, place: str) -> int:
        """Accuracy is meant to be in percent and F1 a fraction, but entries have each the other way too."""
        column, scale = COLUMNS[metric]
        if highest > 100:
            raise Refusal(f"{place}: {column} is {highest}, above 100%; correct it")
        found = scale if self._exported else 100 if highest > 1 else 1
        self._notes += [f"its {column} is read as {'percent' if found > 1 else 'a fraction'}"] if found != scale else []
        return found

    def _number(self, name: str) -> Decimal | None:
        return amount(str(self._fields.get(plain(name))), self._place(name), name)

    def _place(self, name: str) -> str:
        before = self._text.lower().partition(f'"{name.lower()}"')
        line = before[0].count("\n") + 1 if before[1] else 1
        return f"{self._file}:{line}"

    def _date(self) -> str:
        written = str(self._fields.get("timestamp") or "").strip()
        if parts := re.match(r"(\d{4})[-/.](\d\d?)[-/.](\d\d?)", written):
            with suppress(ValueError):
                return date(*map(int, parts.groups())).isoformat()
        self._notes += ["its timestamp is no date like 2018-04-20"] if written else []
        return ""
