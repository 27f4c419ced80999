"""A metric along a numeric axis as lines, and along two as a heat map."""

import itertools
import math
from collections import defaultdict
from collections.abc import Iterator
from typing import Any

import altair as alt
import pandas as pd

from benchlib.core.settings import caption, without
from benchlib.core.stats import Estimate
from benchlib.core.traits import Column
from benchlib.report.charts.common import (
    Chart,
    by_configuration,
    estimate_lines,
    finish,
    finish_rows,
    name_of,
    scale_over,
    tooltips,
)
from benchlib.report.findings import Findings, Result
from benchlib.report.wording import figure, unit
from benchlib.spec.values import number

_HEIGHT, _MOST_MAPS = 260, 12


def sweep_charts(findings: Findings) -> Iterator[tuple[Chart, str]]:
    """Each with its caption."""
    for axis, column in itertools.product(findings.traits.sweep_axes, findings.traits.swept):
        measured, title = (result for result in findings.results if result.estimate(column.metric)), column.heading
        rows = [
            point(findings, result, column, axis)
            for result in measured
            if axis in result.labels and result.setting(axis)
        ]
        if len(rows) > len({row["configuration"] for row in rows}):  # some line has two points
            words = axis.replace("_", " ")
            yield lines(pd.DataFrame(rows), words, title, title), f"Typical {title} by {words}, with 95% intervals."


def point(findings: Findings, result: Result, column: Column, axis: str) -> dict[str, Any]:
    others = caption({name: text for name, text in result.labels.items() if name != axis and name in findings.varied})
    ends = zip(Estimate._fields, result.estimate(column.metric) or (), strict=True)
    figures = {part: None if amount is None else amount / column.unit for part, amount in ends}
    place = number(result.labels[axis]) or number(result.setting(axis)) or 0
    return figures | {"configuration": others or findings.name, "setting": place, "result": name_of(findings, result)}


def lines(points: pd.DataFrame, axis: str, title: str, unit: str) -> Chart:
    tooltip = tooltips(points, {"configuration": points["result"]} | estimate_lines(points, unit))
    scale = scale_over(points["value"], [*points["low"].dropna(), *points["high"].dropna()])
    points = points.assign(
        low=points["low"].combine_first(points["value"]), high=points["high"].combine_first(points["value"])
    )
    marks, ticks = by_configuration(list(points["configuration"])), sorted(map(float, set(points["setting"])))
    doubles = ticks[0] > 0 and ticks[-1] / ticks[0] > len(ticks)
    x = alt.Scale(type="log" if doubles else "linear", domain=[ticks[0], ticks[-1]], nice=False, padding=20)
    base = alt.Chart(points).encode(
        x=alt.X("setting:Q", title=axis, scale=x, axis=alt.Axis(values=ticks, format=",~g", labelOverlap=True)),
        color=marks["color"],
    )
    y = alt.Y("value:Q", title=title, scale=scale)
    layers = [
        base.mark_line(aria=False).encode(y=y),
        base.mark_rule().encode(y=alt.Y("low:Q", title=title), y2="high:Q"),
        base.mark_point(filled=True, size=70).encode(y=y, shape=marks["shape"], tooltip=tooltip),
    ]
    return finish(layers, _HEIGHT)


def utilisation_maps(findings: Findings) -> Iterator[tuple[Chart, str]]:
    """Over the two numeric axes with the most values, and one for each value of the others."""
    numeric = [axis for axis, texts in findings.levels.items() if all(map(str.isdigit, texts))]
    if len(numeric) < 2:
        return
    across, down = sorted(numeric, key=lambda axis: -len(findings.levels[axis]))[:2]
    maps = defaultdict(list)
    for result in findings.results:
        others = caption(without(result.labels, across, down))
        if (share := result.typical("utilisation")) is not None:
            place, name = (
                {"across": int(result.labels[across]), "down": int(result.labels[down])},
                name_of(findings, result),
            )
            maps[others].append(place | {"value": share, "result": name, "about": name})
    for others, rows in list(maps.items())[:_MOST_MAPS]:
        opening = f"With {others}: achieved" if others else "Achieved"
        yield heat_map(rows, across, down, "share of the peak"), f"{opening} FLOP/s as a share of the peak."


def heat_map(rows: list[dict[str, Any]], across: str | None, down: str | None, meaning: str) -> Chart:
    """Of shares from 0 to 1. Numbers are sorted, and names keep their order."""
    cells = pd.DataFrame(rows)
    tooltip = tooltips(cells, {"configuration": cells["about"], meaning: map("{:.1%}".format, cells["value"])})
    order: Any = "ascending" if across else None
    base = alt.Chart(cells).encode(
        x=alt.X("across:O", title=across, sort=order, axis=alt.Axis(labelAngle=0 if across else -30, labelLimit=240)),
        y=alt.Y("down:O", title=down, sort=order),
    )
    colour = alt.Color("value:Q", scale=alt.Scale(domain=[0, 1], scheme="blues", clamp=True), legend=None)
    ink = alt.when(alt.datum.value > 0.6).then(alt.value("white")).otherwise(alt.value("#1b1b1b"))
    layers = [
        base.mark_rect().encode(color=colour, tooltip=tooltip),
        base.mark_text(aria=False).encode(text=alt.Text("value:Q", format=".0%"), color=ink, tooltip=tooltip),
    ]
    return finish_rows(layers, cells["down"].nunique())


# The headline metric in the chart that suits the axes: lines over a number, and heat maps over two.
_MOST_LINES, _MOST_SURFACES, _MOST_LABELLED = 16, 6, 14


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
    for others, rows in list(maps.items())[:_MOST_SURFACES]:
        # One scale for all, so that a shade means the same in each.
        ends = [min(values), max(values)] if findings.better == "higher" else [max(values), min(values)]
        text = f"With {others}: typical {title}." if others else f"Typical {title}."
        text += " Darker is better, and an empty cell has no value."
        more = f" These are {_MOST_SURFACES} of {len(maps)} maps." if len(maps) > _MOST_SURFACES else ""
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
