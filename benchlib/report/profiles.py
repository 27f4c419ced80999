"""What the report shows of a spec's profiles."""

from collections import defaultdict
from dataclasses import dataclass
from typing import Any

from benchlib.ml.contracts.compute import OPERATOR_TYPES
from benchlib.report.charts.common import Chart, name_of, stacked_bars
from benchlib.report.charts.sweeps import heat_map
from benchlib.report.findings import Findings
from benchlib.store.paths import Store, record_name

# Paul Tol's muted scheme, with two of Okabe and Ito's.
_PALETTE = "#332288 #88ccee #44aa99 #aa4499 #999933 #ddcc77 #117733 #cc6677 #882255 #e69f00 #222222 #cccccc"
_COLOURS = dict(zip(OPERATOR_TYPES, _PALETTE.split(), strict=True))
_LAYERS_SHOWN, _MOST_COMPARED = 4, 24


@dataclass
class Profiled:
    name: str
    # The costliest, each with its share.
    layers: list[tuple[str, float]]
    proposal: dict[str, Any]
    # Relative to the working folder.
    trace: str


def _names(findings: Findings) -> dict[str, str]:
    return {result.key: name_of(findings, result) for result in findings.results}


def _parts(findings: Findings, view: str, column: str) -> dict[str, dict[str, float]]:
    parts: dict[str, dict[str, float]] = defaultdict(dict)
    for row in findings.extra_tables["profile"]:
        if row["by"] == view:
            parts[row["configuration"]][row["part"]] = row[column]
    return parts


def operator_chart(findings: Findings) -> Chart | None:
    parts = _parts(findings, "operator type", "seconds")
    bars = {name: parts[key] for key, name in _names(findings).items() if key in parts}
    return stacked_bars(bars, _COLOURS, "share of the operators' time", "seconds", as_shares=True)


def similarity_chart(findings: Findings) -> Chart | None:
    names, pairs = _names(findings), findings.extra_tables["similarity"]
    rows = [
        {"across": names[row["other"]], "down": names[row["configuration"]], "value": row["similarity"]}
        | {"about": f"{names[row['configuration']]} and {names[row['other']]}"}
        for row in pairs
    ]
    return heat_map(rows, None, None, "similarity") if 1 < len(pairs) <= _MOST_COMPARED**2 else None


def profiled(findings: Findings) -> list[Profiled]:
    layers, found = _parts(findings, "layer", "share"), []
    proposals = {row["configuration"]: row for row in findings.extra_tables["proposals"]}
    for result in findings.results:
        if (key := result.key) in layers:
            trial = next(trial for trial in result.trials if trial.status == "ok")
            trace = Store().trace(record_name(trial.trial, trial.attempt))
            costliest = list(layers[key].items())[:_LAYERS_SHOWN]
            found.append(Profiled(name_of(findings, result), costliest, proposals[key], str(trace)))
    return found
