"""Charts along numeric settings: lines, heat maps, throughput against latency, and the roofline."""

import itertools
import math
from collections import defaultdict
from statistics import median
from typing import Any

import altair as alt
import pandas as pd

from benchlib.core.settings import caption, without
from benchlib.core.stats import Estimate
from benchlib.core.traits import Column
from benchlib.report.charts.common import (
    Chart,
    Charts,
    amounts,
    by_configuration,
    estimate_lines,
    finish,
    finish_rows,
    name_of,
    scale_over,
    tooltips,
    value_title,
)
from benchlib.report.findings import Findings, Result
from benchlib.report.wording import figure, unit
from benchlib.spec.values import number

_MOST_LINES, _MOST_SURFACES, _MOST_UTILISATION_MAPS, _MOST_LABELLED = 16, 6, 12, 14
_CEILING_SETTINGS = ("target", "threads", "precision")


def sweep_charts(findings: Findings) -> Charts:
    for axis, column in itertools.product(findings.traits.sweep_axes, findings.traits.swept):
        measured, title = (result for result in findings.results if result.estimate(column.metric)), column.heading
        rows = [
            _point(findings, result, column, axis)
            for result in measured
            if axis in result.labels and result.setting(axis)
        ]
        if len(rows) > len({row["configuration"] for row in rows}):  # some line has two points
            words = axis.replace("_", " ")
            yield _lines(pd.DataFrame(rows), words, title, title), f"Typical {title} by {words}, with 95% intervals."


def turn_charts(findings: Findings) -> Charts:
    for column in findings.traits.by_turn:
        rows = [
            _point(findings, result, its, "") | {"setting": turn}
            for result in findings.results[:_MOST_LINES]
            for turn, its in result.by_turn(column).items()
        ]
        if rows:
            text = f"Typical {column.heading} by the turn of the conversation, with 95% intervals."
            yield _lines(pd.DataFrame(rows), "turn", column.heading, column.heading), text


def _point(findings: Findings, result: Result, column: Column, axis: str) -> dict[str, Any]:
    others = caption({name: text for name, text in result.labels.items() if name != axis and name in findings.varied})
    ends = zip(Estimate._fields, result.estimate(column.metric) or (), strict=True)
    figures = {part: None if amount is None else amount / column.unit for part, amount in ends}
    place = number(result.labels.get(axis, "")) or number(result.setting(axis)) or 0
    return figures | {"configuration": others or findings.name, "setting": place, "result": name_of(findings, result)}


def _lines(points: pd.DataFrame, axis: str, title: str, unit: str) -> Chart:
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
    return finish(layers, 260)


def utilisation_maps(findings: Findings) -> Charts:
    """Over the two numeric axes with the most values, and one for each value of the others."""
    numeric = [axis for axis, texts in findings.levels.items() if all(map(str.isdigit, texts))]
    if len(numeric) < 2:
        return
    across, down = sorted(numeric, key=lambda axis: -len(findings.levels[axis]))[:2]
    maps = defaultdict(list)
    for result in findings.results:
        others = caption(without(result.labels, across, down))
        if (share := result.typical("utilisation")) is not None:
            place = {"across": int(result.labels[across]), "down": int(result.labels[down])}
            maps[others].append(place | {"value": share, "result": name_of(findings, result)})
    for others, rows in list(maps.items())[:_MOST_UTILISATION_MAPS]:
        opening = f"With {others}: achieved" if others else "Achieved"
        cells = pd.DataFrame(rows)
        chart = share_map(cells, cells["result"], "share of the peak", across, down)
        yield chart, f"{opening} FLOP/s as a share of the peak."


def share_map(
    cells: pd.DataFrame, names: Any, meaning: str, across: str | None = None, down: str | None = None
) -> Chart:
    """Of values from 0 to 1. Numbers are sorted, and names keep their order."""
    tooltip = tooltips(cells, {"configuration": names, meaning: map("{:.1%}".format, cells["value"])})
    order: Any = "ascending" if across else None
    x = alt.X("across:O", title=across, sort=order, axis=alt.Axis(labelAngle=0 if across else -30, labelLimit=240))
    cells = cells.assign(shade=cells["value"], shown=cells["value"].map("{:.0%}".format))
    return _heat_map(cells, x, alt.Y("down:O", title=down, sort=order), tooltip)


def _heat_map(cells: pd.DataFrame, x: alt.X, y: alt.Y, tooltip: list[alt.Tooltip]) -> Chart:
    base = alt.Chart(cells).encode(x=x, y=y, tooltip=tooltip)
    colour = alt.Color("shade:Q", scale=alt.Scale(domain=[0, 1], scheme="blues", clamp=True), legend=None)
    ink = alt.when(alt.datum.shade > 0.6).then(alt.value("white")).otherwise(alt.value("#1b1b1b"))
    size = 12 if cells["across"].nunique() <= _MOST_LABELLED else 8
    texts = base.mark_text(aria=False, fontSize=size).encode(text="shown:N", color=ink)
    return finish_rows([base.mark_rect().encode(color=colour), texts], cells["down"].nunique())


def surface_charts(findings: Findings) -> Charts:
    """The headline metric in the chart that suits the axes: lines over a number, and heat maps over two."""
    levels = findings.levels
    numeric = [axis for axis, texts in levels.items() if None not in map(number, texts) and axis != "seed"]
    numeric.sort(key=lambda axis: -len(levels[axis]))
    title = value_title(findings)
    if len(numeric) > 1:
        yield from _surfaces(findings, numeric[0], numeric[1], title)
    if numeric and len(levels[numeric[0]]) > 2:
        rows = [
            _point(findings, result, Column(findings.metric, title), numeric[0])
            for result in findings.results
            if result.is_ranked
        ]
        if len({row["configuration"] for row in rows}) < min(len(rows), _MOST_LINES + 1):
            text = f"Typical {unit(findings)} by {numeric[0]}, with 95% intervals."
            yield _lines(pd.DataFrame(rows), numeric[0], title, unit(findings)), text


def _surfaces(findings: Findings, across: str, down: str, title: str) -> Charts:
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
        yield _surface(pd.DataFrame(rows), across, down, ends, unit(findings)), text + more


def _surface(cells: pd.DataFrame, across: str, down: str, ends: list[Any], unit: str) -> Chart:
    worst, best = ends
    measure = math.log if min(ends) > 0 else float
    cells["shade"] = [
        (measure(value) - measure(worst)) / ((measure(best) - measure(worst)) or 1) for value in cells.value
    ]
    x_order, y_order = (sorted(set(cells[side]), key=lambda text: number(text) or 0) for side in ("across", "down"))
    tooltip = tooltips(cells, {"configuration": cells["result"]} | estimate_lines(cells, unit))
    x = alt.X("across:O", title=across, sort=x_order, axis=alt.Axis(labelAngle=0, labelOverlap=True))
    return _heat_map(cells, x, alt.Y("down:O", title=down, sort=y_order), tooltip)


def latency_charts(findings: Findings) -> Charts:
    """Throughput against latency, with a line for each rival through its loads."""
    for latency in findings.traits.latencies:
        throughput = findings.traits.swept[0]
        drawn = [
            result
            for result in findings.results
            if result.estimate(latency.metric) and result.estimate(throughput.metric)
        ]
        if len(drawn) > 1:
            points = pd.DataFrame(_load_point(findings, result, latency, throughput) for result in drawn)
            text = f"Typical {throughput.heading} against the mean {latency.heading}, with 95% intervals."
            text += " Up and to the left is better. A line joins rising loads."
            yield _latency_chart(points, latency, throughput), text


def _load_point(findings: Findings, result: Result, latency: Column, throughput: Column) -> dict[str, Any]:
    axes = findings.traits.sweep_axes
    varied = {axis: text for axis, text in result.labels.items() if axis in findings.varied}
    load, rival = {axis: result.setting(axis) for axis in axes}, caption(without(varied, *axes)) or findings.name
    point: dict[str, Any] = {"configuration": rival, "result": name_of(findings, result), "load": caption(load)}
    # Loads of different sorts have no order, so each sort has a line of its own.
    point["line"] = repr([rival, [bool(number(text)) for text in load.values()]])
    point["order"] = sum(number(text) or 0 for text in load.values())
    for side, column in (("x", latency), ("y", throughput)):
        estimate = result.estimate(column.metric)
        assert estimate
        ends = zip(Estimate._fields, estimate, strict=True)
        point |= {f"{side}_{end}": (estimate.value if amount is None else amount) / column.unit for end, amount in ends}
    return point


def _latency_chart(points: pd.DataFrame, latency: Column, throughput: Column) -> Chart:
    lines = {
        "configuration": points["result"],
        "throughput": amounts(points["y_value"], throughput.heading),
        "latency": amounts(points["x_value"], latency.heading),
    }
    tooltip, marks = tooltips(points, lines), by_configuration(list(points["configuration"]))
    across, up = (scale_over(points[f"{s}_value"], [*points[f"{s}_low"], *points[f"{s}_high"]]) for s in "xy")
    base = alt.Chart(points).encode(
        x=alt.X("x_value:Q", title=latency.heading, scale=across, axis=alt.Axis(tickCount=8, labelOverlap=True)),
        y=alt.Y("y_value:Q", title=throughput.heading, scale=up),
        color=marks["color"],
    )
    layers = [
        base.mark_line(aria=False).encode(order="order:Q", detail="line:N"),
        base.mark_rule(aria=False).encode(x=alt.X("x_low:Q", title=latency.heading), x2="x_high:Q"),
        base.mark_rule(aria=False).encode(y=alt.Y("y_low:Q", title=throughput.heading), y2="y_high:Q"),
        base.mark_point(filled=True, size=70, opacity=1).encode(shape=marks["shape"], tooltip=tooltip),
        base.mark_text(align="right", dx=-7, dy=-8, fontSize=10, aria=False).encode(text="load:N"),
    ]
    return finish(layers, 280)


def roofline_charts(findings: Findings) -> Charts:
    """Each kernel's rate against its arithmetic intensity, in one chart for each pair of the machine's ceilings."""
    alike = defaultdict(list)
    for result in findings.results:
        if result.typical("flops_per_byte"):
            alike[caption({name: result.setting(name) for name in _CEILING_SETTINGS})].append(result)
    for where, results in alike.items():
        compute, bandwidth = (
            median(peer.typical(name) or 0 for peer in results) for name in ("peak_tflops", "peak_gb_per_s")
        )
        text = (
            f"With {where}, the measured peaks are {figure(compute)} TFLOP/s and {figure(bandwidth)} GB/s. Under the "
            "slope memory is the limit, and under the level part arithmetic. Data that fits a cache can pass the slope."
        )
        yield _roofline_chart(findings, results, compute, bandwidth / 1000), text


def _roofline_chart(findings: Findings, results: list[Result], tflops: float, tb_per_s: float) -> Chart:
    points = pd.DataFrame(
        {"result": name_of(findings, result), "configuration": _series(findings, result)}
        | {"intensity": result.typical("flops_per_byte"), "tflops": result.typical("tflops")}
        for result in results
    )
    ridge = tflops / tb_per_s
    reach = [min(points["intensity"].min(), ridge) / 3, ridge, max(points["intensity"].max(), ridge) * 3]
    roof = pd.DataFrame({"intensity": reach, "tflops": [min(tflops, intensity * tb_per_s) for intensity in reach]})
    axes: dict[str, Any] = {
        "x": alt.X(
            "intensity:Q", title="FLOP for each byte of inputs and outputs", scale=alt.Scale(type="log", nice=False)
        ),
        "y": alt.Y("tflops:Q", title="TFLOP/s", scale=alt.Scale(type="log", nice=False, padding=20)),
    }
    figures = {"intensity": amounts(points["intensity"], "FLOP/byte"), "rate": amounts(points["tflops"], "TFLOP/s")}
    tooltip = tooltips(points, {"configuration": points["result"]} | figures)
    marks = by_configuration(list(points["configuration"]))
    layers = [
        alt.Chart(roof).mark_line(color="#222222", aria=False).encode(**axes),
        alt.Chart(points).mark_point(filled=True, size=70, opacity=0.85).encode(tooltip=tooltip, **axes, **marks),
    ]
    return finish(layers, 320)


def _series(findings: Findings, result: Result) -> str:
    varied = (result.setting(name) for name in ("direction", "operator") if name in findings.axes)
    return ", ".join([result.setting("kernel"), *varied])
