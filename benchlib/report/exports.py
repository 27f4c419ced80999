"""A spec's charts and main table as files."""

from collections.abc import Callable
from typing import Any

import vl_convert

from benchlib.core.text import printable
from benchlib.report.charts.catalog import standalone_charts
from benchlib.report.findings import Findings
from benchlib.report.leaderboards import imported_entries
from benchlib.report.tables import FORMS, table_file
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
    return {f"{findings.name}-{name}.{form}": _DRAWERS[form](_drawable(chart)) for name, chart in charts.items()}


def _drawable(part: Any) -> Any:
    """A control character is no XML, and makes vl-convert abort the process."""
    if isinstance(part, dict):
        return {_drawable(key): _drawable(item) for key, item in part.items()}
    if isinstance(part, list | tuple):
        return list(map(_drawable, part))
    return printable(part, kept="\t\r\n") if isinstance(part, str) else part
