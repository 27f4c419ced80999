"""Every chart of a spec by name, for the page, for export and for notebooks."""

import re
import textwrap
from collections.abc import Iterable
from typing import Any, NamedTuple

from benchlib.core.text import printable
from benchlib.core.traits import Race
from benchlib.report.charts import common, models, sequences, sweeps
from benchlib.report.charts.common import Chart
from benchlib.report.findings import Findings
from benchlib.report.leaderboards import Board, Entries, leaderboards
from benchlib.report.suites import charted

# By name: a saved copy's title, and what draws them.
_FAMILIES = {
    "surface": ("typical values by setting", sweeps.surface_charts),
    "search": ("the search", sequences.search_charts),
    "history": ("history", sequences.history_charts),
    "sweep": ("scaling", sweeps.sweep_charts),
    "latency": ("throughput against latency", sweeps.latency_charts),
    "turns": ("by the turn of a conversation", sweeps.turn_charts),
    "roofline": ("roofline", sweeps.roofline_charts),
    "utilisation": ("utilisation", sweeps.utilisation_maps),
    "curves": ("quality over time", models.curve_charts),
    "ratios": ("ratios to the baseline", common.ratio_charts),
    "values": ("each trial's value", common.value_charts),
    "stalls": ("where an epoch's time goes", common.stall_charts),
    "phases": ("where a step's time goes", models.phase_charts),
    "memory": ("where a step's memory goes", models.memory_charts),
    "accuracy": ("published accuracy against measured cost", models.accuracy_charts),
    "operators": ("time by type of operator", models.operator_charts),
    "similarity": ("how alike the workloads are", models.similarity_charts),
    "machine": ("the machine during the first round", sequences.machine_charts),
}
# A kind's traits choose from these.
_OPTIONAL = {"roofline", "utilisation", "phases", "memory", "accuracy"}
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
    unwanted = _OPTIONAL.difference(findings.traits.charts)
    if findings.is_suite:  # its values may have unlike units
        wanted = {"ratios"} if findings.comparison else {"values"} if findings.traits.scales else set()
        findings, unwanted = charted(findings), _FAMILIES.keys() - wanted
    return {
        family: _named(family, title, [] if family in unwanted else draw(findings), findings)
        for family, (title, draw) in _FAMILIES.items()
    }


def pareto_figures(board: Board) -> list[Figure]:
    found = []
    for against in ("cost", "quality") if board.goal.mode == Race.PER_ITEM else ("cost",):
        if chart := models.pareto_chart(board, against):
            front = "; ".join(standing.name for standing in board.front(against))
            text = f"The Pareto front of time and {against} is ringed; no other beats these in both: {front}."
            alone = _alone(f"{board.title}: Pareto front", text)
            file = "-".join(re.findall(r"\w+", f"{board.spec or ''} pareto {against} {board.title}"))
            found.append(Figure(f"pareto-{against}", chart, text, file, alone))
    return found


def standalone_charts(findings: Findings, imported: Entries) -> dict[str, Chart]:
    """With a width and a title of their own, since no page stands around them."""
    boards = (board for board in leaderboards([findings], imported) if board.spec == findings.name)
    pareto = [(figure.chart, figure.caption) for board in boards for figure in pareto_figures(board)]
    families = (*figures(findings).values(), _named("pareto", "Pareto front", pareto, findings))
    return {figure.name: figure.chart | figure.alone for family in families for figure in family}


def chart_files(findings: Findings, form: str, imported: Entries) -> dict[str, bytes]:
    """As `svg`, `png` or `pdf`."""
    import vl_convert

    draw, options = getattr(vl_convert, f"vegalite_to_{form}"), {"scale": 2} if form == "png" else {}
    files = {
        f"{findings.name}-{name}.{form}": draw(_drawable(chart), **options)
        for name, chart in standalone_charts(findings, imported).items()
    }
    return {name: drawn.encode() if isinstance(drawn, str) else drawn for name, drawn in files.items()}


def _drawable(part: Any) -> Any:
    """A control character is no XML, and makes vl-convert abort the process."""
    if isinstance(part, dict):
        return {_drawable(key): _drawable(item) for key, item in part.items()}
    if isinstance(part, list | tuple):
        return list(map(_drawable, part))
    return printable(part, kept="\t\r\n") if isinstance(part, str) else part


def _alone(title: str, caption: str) -> dict[str, Any]:
    heading = {"text": title, "subtitle": textwrap.wrap(caption, 130), "anchor": "start", "frame": "bounds"}
    return {"width": _EXPORT_WIDTH, "title": heading}


def _named(family: str, title: str, found: Iterable[tuple[Chart, str]], findings: Findings) -> list[Figure]:
    spec, is_smoke = findings.name, findings.manifest.smoke
    title = f"{spec}: {'a smoke run, whose numbers mean nothing' if is_smoke else title}"
    named = {family if place == 1 else f"{family}-{place}": pair for place, pair in enumerate(found, 1)}
    return [Figure(name, chart, text, f"{spec}-{name}", _alone(title, text)) for name, (chart, text) in named.items()]
