"""The headline metric in the chart that suits the axes: lines over a number, and heat maps over two."""

import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import altair as alt
import pandas as pd

from benchlib.core.settings import caption
from benchlib.core.traits import Column
from benchlib.report.charts.common import Chart, estimate_lines, finish_rows, name_of, tooltips
from benchlib.report.charts.sweeps import lines, point
from benchlib.report.findings import Findings
from benchlib.report.wording import figure, unit
from benchlib.spec.values import number

_MOST_LINES, _MOST_MAPS, _MOST_LABELLED = 16, 6, 14


def surface_charts(findings: Findings) -> Iterator[tuple[Chart, str]]:
    """Each with its caption."""
    levels = findings.levels
    numeric = [axis for axis, texts in levels.items() if None not in map(number, texts) and axis != "seed"]
    numeric.sort(key=lambda axis: -len(levels[axis]))
    title = f"{unit(findings)} ({findings.better} is better)"
    if len(numeric) > 1:
        yield from _maps(findings, numeric[0], numeric[1], title)
    if numeric and len(levels[numeric[0]]) > 2:
        rows = [
            point(findings, result, Column(findings.metric, title), numeric[0])
            for result in findings.results
            if result.is_ranked
        ]
        if len({row["configuration"] for row in rows}) < min(len(rows), _MOST_LINES + 1):
            text = f"Typical {unit(findings)} by {numeric[0]}, with 95% intervals."
            yield lines(pd.DataFrame(rows), numeric[0], title, unit(findings)), text


def _maps(findings: Findings, across: str, down: str, title: str) -> Iterator[tuple[Chart, str]]:
    maps: dict[str, list[dict[str, Any]]] = defaultdict(list)
    for result in (result for result in findings.results if result.is_ranked):
        assert result.row.value
        others = caption({axis: result.labels[axis] for axis in findings.varied if axis not in (across, down)})
        maps[others].append(
            {"across": result.labels[across], "down": result.labels[down], "result": name_of(findings, result)}
            | result.row.value._asdict()
            | {"shown": figure(result.value)}
        )
    values = [row["value"] for rows in maps.values() for row in rows]
    for others, rows in list(maps.items())[:_MOST_MAPS]:
        # One scale for all, so that a shade means the same in each.
        ends = [min(values), max(values)] if findings.better == "higher" else [max(values), min(values)]
        text = f"With {others}: typical {title}." if others else f"Typical {title}."
        text += " Darker is better, and an empty cell has no value."
        more = f" These are {_MOST_MAPS} of {len(maps)} maps." if len(maps) > _MOST_MAPS else ""
        yield _map(pd.DataFrame(rows), across, down, ends, unit(findings)), text + more


def _map(cells: pd.DataFrame, across: str, down: str, ends: list[Any], unit: str) -> Chart:
    worst, best = ends
    measure = math.log if min(ends) > 0 else float
    cells["shade"] = [
        (measure(value) - measure(worst)) / ((measure(best) - measure(worst)) or 1) for value in cells.value
    ]
    x_order, y_order = (sorted(set(cells[side]), key=lambda text: number(text) or 0) for side in ("across", "down"))
    tooltip = tooltips(cells, {"configuration": cells["result"]} | estimate_lines(cells, unit))
    base = alt.Chart(cells).encode(
        x=alt.X("across:O", title=across, sort=x_order, axis=alt.Axis(labelAngle=0, labelOverlap=True)),
        y=alt.Y("down:O", title=down, sort=y_order),
    )
    colour = alt.Color("shade:Q", scale=alt.Scale(domain=[0, 1], scheme="blues"), legend=None)
    ink = alt.when(alt.datum.shade > 0.6).then(alt.value("white")).otherwise(alt.value("#1b1b1b"))
    size = 12 if len(x_order) <= _MOST_LABELLED else 8
    layers = [
        base.mark_rect().encode(color=colour, tooltip=tooltip),
        base.mark_text(aria=False, fontSize=size).encode(text="shown:N", color=ink, tooltip=tooltip),
    ]
    return finish_rows(layers, len(y_order))
