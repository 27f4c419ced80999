"""Every chart of a spec by name, for the page, for export and for notebooks."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from benchlib.core.traits import Race
from benchlib.report import profiles
from benchlib.report.charts import common, models, sweeps
from benchlib.report.charts.common import Chart
from benchlib.report.charts.sequences import history_charts, search_charts, time_line_charts
from benchlib.report.charts.sweeps import surface_charts
from benchlib.report.charts.throughput import latency_charts, roofline_charts
from benchlib.report.findings import Findings
from benchlib.report.leaderboards import Board, Entries, leaderboards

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
_TITLES = {
    "curves": "quality over time",
    "ratios": "ratios to the baseline",
    "values": "each trial's value",
    "stalls": "where an epoch's time goes",
    "phases": "where a step's time goes",
    "memory": "where a step's memory goes",
    "accuracy": "published accuracy against measured cost",
    "operators": "time by type of operator",
    "similarity": "how alike the workloads are",
    "machine": "the machine during the first round",
    "surface": "typical values by setting",
    "search": "the search",
    "history": "history",
    "sweep": "scaling",
    "latency": "throughput against latency",
    "roofline": "roofline",
    "utilisation": "utilisation",
    "pareto": "Pareto front",
}
_EXPORT_WIDTH = 860


class Figure(NamedTuple):
    name: str
    chart: Chart
    caption: str
    # For a saved copy, which has no page around it: its file's name without the ending, and its width and title.
    file: str
    alone: dict[str, Any]


def figures(findings: Findings) -> dict[str, list[Figure]]:
    """By family. One that does not apply is empty."""
    wanted = findings.traits.charts
    alike: dict[str, Iterable[Chart | None]] = {
        "curves": models.curve_charts(findings),
        "ratios": [common.ratio_chart(findings)],
        "values": [common.values_chart(findings)],
        "stalls": [common.stall_chart(findings)],
        "phases": [models.phase_chart(findings)] if "phases" in wanted else [],
        "memory": [models.memory_chart(findings)] if "memory" in wanted else [],
        "accuracy": models.accuracy_charts(findings) if "accuracy" in wanted else [],
        "operators": [profiles.operator_chart(findings)],
        "similarity": [profiles.similarity_chart(findings)],
        "machine": time_line_charts(findings),
    }
    captioned: dict[str, Iterable[tuple[Chart, str]]] = {
        "surface": surface_charts(findings),
        "search": search_charts(findings),
        "history": history_charts(findings),
        "sweep": sweeps.sweep_charts(findings),
        "latency": latency_charts(findings),
        "roofline": roofline_charts(findings) if "roofline" in wanted else [],
        "utilisation": sweeps.utilisation_maps(findings) if "utilisation" in wanted else [],
    }
    captioned |= {family: [(chart, _CAPTIONS[family]) for chart in found if chart] for family, found in alike.items()}
    return {family: _named(family, found, findings) for family, found in captioned.items()}


def pareto_figures(board: Board) -> list[Figure]:
    found = []
    for against in ("cost", "quality") if board.goal.mode == Race.PER_ITEM else ("cost",):
        if chart := models.pareto_chart(board, against):
            front = "; ".join(standing.name for standing in board.front(against))
            text = f"The Pareto front of time and {against} is ringed; no other beats these in both: {front}."
            alone = _alone(f"{board.title}: {_TITLES['pareto']}", text)
            file = "-".join(re.findall(r"\w+", f"{board.spec or ''} pareto {against} {board.title}"))
            found.append(Figure(f"pareto-{against}", chart, text, file, alone))
    return found


def standalone_charts(findings: Findings, imported: Entries) -> dict[str, Chart]:
    """With a width and a title of their own, since no page stands around them."""
    boards = leaderboards([findings], imported)
    pareto = [
        (one.chart, one.caption) for board in boards if board.spec == findings.name for one in pareto_figures(board)
    ]
    families = (*figures(findings).values(), _named("pareto", pareto, findings))
    return {figure.name: figure.chart | figure.alone for family in families for figure in family}


def _alone(title: str, caption: str) -> dict[str, Any]:
    heading = {"text": title, "subtitle": textwrap.wrap(caption, 130), "anchor": "start", "frame": "bounds"}
    return {"width": _EXPORT_WIDTH, "title": heading}


def _named(family: str, found: Iterable[tuple[Chart, str]], findings: Findings) -> list[Figure]:
    spec, is_smoke = findings.name, findings.manifest.smoke
    title = f"{spec}: {'a smoke run, whose numbers mean nothing' if is_smoke else _TITLES[family]}"
    named = {family if place == 1 else f"{family}-{place}": pair for place, pair in enumerate(found, 1)}
    return [Figure(name, chart, text, f"{spec}-{name}", _alone(title, text)) for name, (chart, text) in named.items()]
