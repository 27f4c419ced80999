"""Every chart of a spec by name, for the page, for export and for notebooks."""

import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from benchlib.report import profiles
from benchlib.report.charts import common, learning, steps, sweeps
from benchlib.report.charts.common import Chart
from benchlib.report.charts.roofline import roofline_charts
from benchlib.report.charts.search import search_charts
from benchlib.report.charts.surfaces import surface_charts
from benchlib.report.charts.time_lines import time_line_charts
from benchlib.report.findings import Findings
from benchlib.report.leaderboards import Board

_CAPTIONS = {
    "curves": "Each line is one run, and each dot an evaluation, whose time counts. The dashed line is the target.",
    "ratios": "Each dot is one round, the diamond the typical ratio, the bar its interval. "
    "A verdict of faster or slower needs the whole bar outside the grey band of tolerance.",
    "values": "Each dot is one trial in its own process, the diamond the typical value (geometric mean), "
    "the bar its 95% interval.",
    "stalls": "Compute is the model on ready-made batches. Preparation stall is what loading cached data adds, "
    "and fetch stall what storage adds to that. Means over the trials; their intervals are under Other metrics.",
    "phases": "Each part's share of a step. Where a framework runs a step as one program, the parts were timed apart.",
    "memory": "Activations are what the forward pass keeps for the backward one. Workspace and libraries come on top.",
    "accuracy": "The accuracy is torchvision's published figure for trained weights; it was not measured here.",
    "operators": "From an extra pass that is in no time above. The profiler slows small operators most.",
    "similarity": "How alike the mixes of operators are: the cosine between their times by type.",
    "machine": "",
}
_EXPORT_WIDTH = 860


class Figure(NamedTuple):
    name: str
    chart: Chart
    caption: str


def figures(findings: Findings) -> dict[str, list[Figure]]:
    """By family. One that does not apply is empty."""
    kind = findings.manifest["kind"]
    is_step = kind == "step"
    alike: dict[str, Iterable[Chart | None]] = {
        "curves": learning.curve_charts(findings),
        "ratios": [common.ratio_chart(findings)],
        "values": [common.values_chart(findings)],
        "stalls": [common.stall_chart(findings)],
        "phases": [steps.phase_chart(findings)] if is_step else [],
        "memory": [steps.memory_chart(findings)] if is_step else [],
        "accuracy": steps.accuracy_charts(findings) if is_step else [],
        "operators": [profiles.operator_chart(findings)],
        "similarity": [profiles.similarity_chart(findings)],
        "machine": time_line_charts(findings),
    }
    captioned: dict[str, Iterable[tuple[Chart, str]]] = {
        "surface": surface_charts(findings),
        "search": search_charts(findings),
        "sweep": sweeps.sweep_charts(findings),
        "roofline": roofline_charts(findings) if kind == "kernel" else [],
        "utilisation": sweeps.utilisation_maps(findings) if kind in ("step", "kernel") else [],
    }
    captioned |= {family: [(each, _CAPTIONS[family]) for each in found if each] for family, found in alike.items()}
    return {family: _named(family, found) for family, found in captioned.items()}


def pareto_figures(board: Board) -> list[Figure]:
    found = []
    for against in ("cost", "quality") if board.goal.mode == "inference" else ("cost",):
        if chart := learning.pareto_chart(board, against):
            front = "; ".join(each.name for each in board.front(against))
            text = f"The Pareto front of time and {against} is ringed; no other beats these in both: {front}."
            found.append(Figure(f"pareto-{against}", chart, text))
    return found


def standalone_charts(findings: Findings, boards: list[Board]) -> dict[str, Chart]:
    """With a width and a title of their own, since no page stands around them."""
    pareto = [(one.chart, one.caption) for each in boards if each.spec == findings.name for one in pareto_figures(each)]
    title = findings.name + (": a smoke run, whose numbers mean nothing" if findings.manifest["smoke"] else "")
    return {
        name: chart | {"width": _EXPORT_WIDTH, "title": _title(title, text)}
        for family in (*figures(findings).values(), _named("pareto", pareto))
        for name, chart, text in family
    }


def _title(title: str, caption: str) -> dict[str, Any]:
    return {"text": title, "subtitle": textwrap.wrap(caption, 130), "anchor": "start", "frame": "bounds"}


def _named(family: str, found: Iterable[tuple[Chart, str]]) -> list[Figure]:
    return [Figure(family if place == 1 else f"{family}-{place}", *each) for place, each in enumerate(found, 1)]
