"""Charts for `train` and `inference`: curves, and the Pareto front."""

from collections import defaultdict

import altair as alt
import pandas as pd

from benchlib.core.traits import Race
from benchlib.report.charts.common import Chart, amounts, by_configuration, finish, name_of, tooltips
from benchlib.report.findings import Findings
from benchlib.report.leaderboards import Board
from benchlib.report.wording import figure

_HEIGHT = 300
_MOST_NAMED = 4


def curve_charts(findings: Findings) -> list[Chart]:
    """One for each quality metric."""
    rows = defaultdict(list)
    for point in findings.extra_tables["curves"]:
        result = findings.by_key[point["configuration"]]
        metric = result.setting("quality_metric")
        rows[metric].append(
            {"configuration": name_of(findings, result), "trial": point["trial"], "quality": point[metric]}
            | {"seconds": point["seconds"], "epoch": point["epoch"]}
            | {"target": float(result.setting("quality"))}
        )
    return [_curves(pd.DataFrame(points), metric) for metric, points in rows.items()]


def _curves(points: pd.DataFrame, metric: str) -> Chart:
    marks = by_configuration(list(points["configuration"]))
    figures = {"quality": [f"{quality:.2%} {metric}" for quality in points["quality"]]}
    figures |= {"after": amounts(points["seconds"], "seconds"), "epoch": [*map(figure, points["epoch"])]}
    tooltip = tooltips(points, {"configuration": points["configuration"]} | figures)
    y = alt.Y("quality:Q", title=metric, scale=alt.Scale(zero=False), axis=alt.Axis(format="~%"))
    runs = alt.Chart(points).encode(
        x=alt.X("seconds:Q", title="seconds of training and evaluation", axis=alt.Axis(tickCount=8)), y=y
    )
    targets = pd.DataFrame({"quality": points["target"].unique()})
    layers = [
        runs.mark_line(strokeWidth=1.2, opacity=0.6, aria=False).encode(color=marks["color"], detail="trial:N"),
        runs.mark_point(filled=True, size=28).encode(tooltip=tooltip, **marks),
        alt.Chart(targets).mark_rule(strokeDash=[6, 4], color="#222222").encode(y=y),
    ]
    return finish(layers, _HEIGHT)


def pareto_chart(board: Board, against: str) -> Chart | None:
    front = board.front(against)
    rows = [
        {"name": entry.name, "time": entry.figures["time"], "other": entry.figures[against], "front": entry in front}
        | {"origin": "imported" if entry.imported else "measured here"}
        for entry in board.ranked("time")
        if against in entry.figures
    ]
    if len(rows) < 2:
        return None
    points = pd.DataFrame(rows)
    figures = {"time": amounts(points["time"], "seconds" if board.goal.mode == Race.TO_QUALITY else "ms")}
    if against == "quality":
        figures["quality"] = [f"{quality:.2%} {board.goal.metric}" for quality in points["other"]]
    else:
        figures[board.units["cost"]] = [*map(figure, points["other"])]
    tooltip = tooltips(points, {"name": points["name"], "origin": points["origin"]} | figures)
    axis = alt.Axis(format=".4~g", tickCount=8)
    base = alt.Chart(points).encode(
        x=alt.X("time:Q", title=board.units["time"], scale=_scale(points["time"]), axis=axis),
        y=alt.Y("other:Q", title=board.units[against], scale=_scale(points["other"]), axis=axis),
    )
    origins = list(points["origin"].unique())
    palette = alt.Scale(domain=origins, range=["#8a8a8a" if origin == "imported" else "#0072b2" for origin in origins])
    best = base.transform_filter(alt.datum.front)
    layers = [
        best.mark_line(interpolate="step-after", color="#d55e00", strokeWidth=1.5, aria=False),
        best.mark_point(size=220, color="#d55e00", aria=False),
        base.mark_circle(size=70, opacity=1).encode(
            color=alt.Color("origin:N", scale=palette, title=None), tooltip=tooltip
        ),
    ]
    if len(rows) <= _MOST_NAMED:  # print and phones have no tooltips
        inward = alt.ExprRef("scale('x', datum.time) > width / 2 ? 'right' : 'left'")
        layers.append(base.mark_text(align=inward, dy=-14, fontSize=11, aria=False).encode(text="name:N"))
    return finish(layers, _HEIGHT)


def _scale(values: "pd.Series[float]") -> alt.Scale:
    spans_decades = values.min() > 0 and values.max() > 20 * values.min()
    return alt.Scale(type="log") if spans_decades else alt.Scale(zero=False, padding=25)
