"""Charts for `train` and `inference`: curves, throughput, and the Pareto front."""

from collections import defaultdict
from typing import Any

import altair as alt
import pandas as pd

from benchlib.core.settings import caption
from benchlib.report.charts import finish, name_of
from benchlib.report.findings import Findings, Result
from benchlib.report.leaderboards import Board

_HEIGHT = 300
# Okabe and Ito's, with the palest last.
_PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#222222", "#56b4e9", "#b8a900"]


def _by_configuration(names: list[str]) -> dict[str, Any]:
    """Shapes tell apart what eight colours cannot."""
    domain, legend = list(dict.fromkeys(names)), alt.Legend(columns=2, labelLimit=420, symbolLimit=0)
    shapes = ["circle", "square", "triangle-up", "diamond", "cross"]
    return {
        "color": alt.Color(
            "configuration:N", scale=alt.Scale(domain=domain, range=_PALETTE), title=None, legend=legend
        ),
        "shape": alt.Shape("configuration:N", scale=alt.Scale(domain=domain, range=shapes), title=None, legend=legend),
    }


def curve_charts(findings: Findings) -> list[dict[str, Any]]:
    """One for each quality metric."""
    results = {result.row["configuration"]: result for result in findings.results}
    rows = defaultdict(list)
    for point in findings.curves:
        result = results[point["configuration"]]
        metric = result.setting("quality_metric")
        rows[metric].append(
            {"configuration": name_of(findings, result), "trial": point["trial"], "quality": float(point[metric])}
            | {"seconds": float(point["seconds"]), "epoch": float(point["epoch"])}
            | {"target": float(result.setting("quality"))}
        )
    return [_curves(pd.DataFrame(each), metric) for metric, each in rows.items()]


def _curves(points: pd.DataFrame, metric: str) -> dict[str, Any]:
    marks = _by_configuration(list(points["configuration"]))
    y = alt.Y("quality:Q", title=metric, scale=alt.Scale(zero=False), axis=alt.Axis(format="~%"))
    runs = alt.Chart(points).encode(
        x=alt.X("seconds:Q", title="seconds of training and evaluation", axis=alt.Axis(tickCount=8)), y=y
    )
    figures = [alt.Tooltip(f"{name}:Q", format=",.4~g") for name in ("quality", "seconds", "epoch")]
    targets = pd.DataFrame({"quality": points["target"].unique()})
    layers = [
        runs.mark_line(strokeWidth=1.2, opacity=0.6, aria=False).encode(color=marks["color"], detail="trial:N"),
        runs.mark_point(filled=True, size=28).encode(tooltip=["configuration:N", *figures], **marks),
        alt.Chart(targets).mark_rule(strokeDash=[6, 4], color="#222222").encode(y=y),
    ]
    return finish(layers, _HEIGHT)


def throughput_chart(findings: Findings) -> dict[str, Any] | None:
    if findings.manifest["kind"] != "inference" or "batch_size" not in findings.axes:
        return None
    rows = [_throughput(result, row) for result in findings.results if (row := result.metric("samples_per_s"))]
    if not rows:
        return None
    points, marks = pd.DataFrame(rows), _by_configuration([row["configuration"] for row in rows])
    sizes = alt.Axis(values=sorted({row["batch_size"] for row in rows}), format="d")
    base = alt.Chart(points).encode(
        x=alt.X("batch_size:Q", title="batch size", scale=alt.Scale(type="log", nice=False, padding=20), axis=sizes),
        color=marks["color"],
    )
    y = alt.Y("value:Q", title="items a second", scale=alt.Scale(domain=[0, 1.3 * points["value"].max()], clamp=True))
    tooltip = ["configuration:N", "batch_size:Q", alt.Tooltip("value:Q", format=",.4~g")]
    layers = [
        base.mark_line(aria=False).encode(y=y),
        base.mark_rule().encode(y=alt.Y("low:Q", title="items a second"), y2="high:Q"),
        base.mark_point(filled=True, size=70).encode(y=y, shape=marks["shape"], tooltip=tooltip),
    ]
    return finish(layers, _HEIGHT)


def _throughput(result: Result, row: dict[str, str]) -> dict[str, Any]:
    others = caption({axis: text for axis, text in result.labels.items() if axis != "batch_size"})
    figures = {column: float(row[column] or row["value"]) for column in ("value", "low", "high")}
    return figures | {"configuration": others or "the model", "batch_size": int(result.setting("batch_size"))}


def pareto_chart(board: Board, against: str) -> dict[str, Any] | None:
    front = board.front(against)
    rows = [
        {"name": each.name, "time": each.figures["time"], "other": each.figures[against], "front": each in front}
        | {"origin": "imported" if each.imported else "measured here"}
        for each in board.ranked("time")
        if against in each.figures
    ]
    if len(rows) < 2:
        return None
    points = pd.DataFrame(rows)
    base = alt.Chart(points).encode(
        x=alt.X(
            "time:Q", title=board.units["time"], scale=_scale(points["time"]), axis=alt.Axis(format=".4~g", tickCount=8)
        ),
        y=alt.Y(
            "other:Q",
            title=board.units[against],
            scale=_scale(points["other"]),
            axis=alt.Axis(format=".4~g", tickCount=8),
        ),
    )
    origins = list(points["origin"].unique())
    palette = alt.Scale(domain=origins, range=["#8a8a8a" if each == "imported" else "#0072b2" for each in origins])
    tooltip = ["name:N", "origin:N", *(alt.Tooltip(f"{name}:Q", format=",.4~g") for name in ("time", "other"))]
    best = base.transform_filter(alt.datum.front)
    layers = [
        best.mark_line(interpolate="step-after", color="#d55e00", strokeWidth=1.5, aria=False),
        best.mark_point(size=220, color="#d55e00", aria=False),
        base.mark_circle(size=70, opacity=1).encode(
            color=alt.Color("origin:N", scale=palette, title=None), tooltip=tooltip
        ),
    ]
    return finish(layers, _HEIGHT)


def _scale(values: "pd.Series[float]") -> alt.Scale:
    spans_decades = values.min() > 0 and values.max() > 20 * values.min()
    return alt.Scale(type="log") if spans_decades else alt.Scale(zero=False, padding=20)
