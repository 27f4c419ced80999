"""A spec's charts and main table as files."""

from collections.abc import Callable
from typing import Any

import vl_convert

from benchlib.report.charts.catalog import standalone_charts
from benchlib.report.findings import Findings
from benchlib.report.headline_table import table_file
from benchlib.report.leaderboards import imported_entries
from benchlib.report.sheets import FORMS
from benchlib.store.paths import Store

_DRAWERS: dict[str, Callable[[dict[str, Any]], bytes]] = {
    "svg": lambda chart: vl_convert.vegalite_to_svg(chart).encode(),
    "png": lambda chart: vl_convert.vegalite_to_png(chart, scale=2),
    "pdf": vl_convert.vegalite_to_pdf,
}


def files_of(findings: Findings, form: str, store: Store) -> dict[str, bytes]:
    if form in FORMS:
        name, text = table_file(findings, form)
        return {name: text.encode(errors="backslashreplace")}
    charts = standalone_charts(findings, imported_entries(store))
    return {f"{findings.name}-{name}.{form}": _DRAWERS[form](chart) for name, chart in charts.items()}
