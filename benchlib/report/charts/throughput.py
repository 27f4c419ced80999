"""Charts of a rate: against latency, and against arithmetic intensity."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

import altair as alt
import pandas as pd

from benchlib.core.settings import caption, without
from benchlib.core.stats import Estimate
from benchlib.core.traits import Column
from benchlib.report.charts.common import Chart, amounts, by_configuration, finish, name_of, scale_over, tooltips
from benchlib.report.findings import Findings, Result
from benchlib.report.wording import figure
from benchlib.spec.values import number

# Throughput against latency, with a line for each rival through its loads.
_HEIGHT = 280


def latency_charts(findings: Findings) -> Iterator[tuple[Chart, str]]:
    """Each with its caption."""
    for latency in findings.traits.latencies:
        throughput = findings.traits.swept[0]
        drawn = [
            result
            for result in findings.results
            if result.estimate(latency.metric) and result.estimate(throughput.metric)
        ]
        if len(drawn) > 1:
            points = pd.DataFrame(_point(findings, result, latency, throughput) for result in drawn)
            text = f"Typical {throughput.heading} against the mean {latency.heading}, with 95% intervals."
            yield (
                _chart(points, latency, throughput),
                f"{text} Up and to the left is better. A line joins rising loads.",
            )


def _point(findings: Findings, result: Result, latency: Column, throughput: Column) -> dict[str, Any]:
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


def _chart(points: pd.DataFrame, latency: Column, throughput: Column) -> Chart:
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
    return finish(layers, _HEIGHT)


# Each kernel's rate against its arithmetic intensity, under the machine's two ceilings.
_CEILING_SETTINGS = ("target", "threads", "precision")


def roofline_charts(findings: Findings) -> Iterator[tuple[Chart, str]]:
    """One for each pair of ceilings, with its caption."""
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
        {"name": name_of(findings, result), "configuration": _series(findings, result)}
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
    tooltip = tooltips(points, {"configuration": points["name"]} | figures)
    marks = by_configuration(list(points["configuration"]))
    layers = [
        alt.Chart(roof).mark_line(color="#222222", aria=False).encode(**axes),
        alt.Chart(points).mark_point(filled=True, size=70, opacity=0.85).encode(tooltip=tooltip, **axes, **marks),
    ]
    return finish(layers, 320)


def _series(findings: Findings, result: Result) -> str:
    varied = (result.setting(name) for name in ("direction", "operator") if name in findings.axes)
    return ", ".join([result.setting("kernel"), *varied])
