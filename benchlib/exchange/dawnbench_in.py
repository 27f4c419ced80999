"""DAWNBench entries as rows of entries.csv."""

import json
import re
from collections import Counter
from contextlib import suppress
from datetime import date
from decimal import Decimal
from itertools import pairwise
from pathlib import Path
from typing import Any

from benchlib.core.contracts import Refusal
from benchlib.core.nesting import load_json
from benchlib.core.traits import Race
from benchlib.exchange.dawnbench_log import amount, plain, read_log, text_of
from benchlib.results.dawnbench import COLUMNS, CONTESTS
from benchlib.store.inputs import walk

ENTRY_COLUMNS = (
    *("task", "mode", "name", "hours", "cost", "latency_ms", "cost_per_10k_items"),
    *("quality", "quality_metric", "target", "scenario", "model", "hardware", "framework", "author", "date", "note"),
)
_E_MAIL = re.compile(r"[<(]?(mailto:)?[\w.+%-]{1,64}@(?!\d+\.)[\w-]+(\.[\w-]+)*\.[^\W\d_]{2,}(?![^\W_])[>)]?")

Row = dict[str, Any]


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
        rows, price = read_log(log, COLUMNS[metric][0]) if log else [], self._number("costPerHour")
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
