"""profile.csv, similarity.csv and proposals.csv: where a step's time goes, and which other work is like it."""

import math
from collections import Counter
from typing import Any

from benchlib.results.csv_files import ExtraTables
from benchlib.results.measured import Measured
from benchlib.results.proposals import COLUMNS, proposal
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import read_series

_VIEWS = ("operator type", "layer")
# The table of pairs grows with the square.
_MOST_COMPARED = 200


def profiles(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    parts, proposals, mixes = [], [], {}
    for measured in configurations:
        valid = (record for record in measured.valid if record.settings["profile"])
        if not (trials := [series for record in valid if "profile" in (series := read_series(store, record))]):
            continue
        named = measured.labels | {"configuration": measured.key}
        seconds = {view: _mean([trial["profile"][view] for trial in trials]) for view in _VIEWS}
        parts += [named | row for view in _VIEWS for row in _rows(view, seconds[view])]
        mixes[measured.key] = seconds["operator type"]
        proposals.append(named | proposal(mixes[measured.key], measured.valid[0], trials[0]["arrays"]))
    if not parts:
        return
    axes, compared = list(configurations[0].labels), list(mixes)[:_MOST_COMPARED]
    pairs = (
        {"configuration": one, "other": other, "similarity": _cosine(mixes[one], mixes[other])}
        for one in compared
        for other in compared
    )
    yield "profile", [*axes, "by", "part", "seconds", "share", "configuration"], parts
    yield "similarity", ["configuration", "other", "similarity"], pairs
    yield "proposals", [*axes, *COLUMNS, "configuration"], proposals


def _mean(trials: list[dict[str, float]]) -> dict[str, float]:
    total: Counter[str] = sum(map(Counter, trials), Counter())
    return {part: seconds / len(trials) for part, seconds in total.most_common()}


def _rows(view: str, seconds: dict[str, float]) -> list[dict[str, Any]]:
    total = sum(seconds.values())
    return [{"by": view, "part": part, "seconds": spent, "share": spent / total} for part, spent in seconds.items()]


def _cosine(one: dict[str, float], other: dict[str, float]) -> float:
    shared = sum(seconds * other.get(part, 0) for part, seconds in one.items())
    return shared / math.hypot(*one.values()) / math.hypot(*other.values())
