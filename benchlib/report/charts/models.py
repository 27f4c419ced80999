"""Charts of models: learning curves, the Pareto front, published accuracy, and a step's phases, memory and profile."""

from collections import defaultdict

import altair as alt
import pandas as pd

from benchlib.core.traits import Race
from benchlib.ml.contracts.compute import OPERATOR_TYPES, PHASES
from benchlib.report.charts.common import (
    Chart,
    Charts,
    amounts,
    by_configuration,
    finish,
    name_of,
    palette,
    stacked_bars,
    tooltips,
)
from benchlib.report.charts.sweeps import share_map
from benchlib.report.findings import Findings, Result
from benchlib.report.leaderboards import Board
from benchlib.report.wording import figure

_HEIGHT, _MOST_NAMED, _MOST_COMPARED = 300, 4, 24
# Paul Tol's muted scheme, with two of Okabe and Ito's.
_PALETTE = "#332288 #88ccee #44aa99 #aa4499 #999933 #ddcc77 #117733 #cc6677 #882255 #e69f00 #222222 #cccccc"
_OPERATORS = dict(zip(OPERATOR_TYPES, _PALETTE.split(), strict=True))
_PHASES = dict(zip(PHASES, ("#0072b2", "#e69f00", "#009e73"), strict=True))
_MEMORY = {
    "weights": ("weights_bytes", "#0072b2"),
    "gradients": ("gradient_bytes", "#56b4e9"),
    "optimizer state": ("optimizer_bytes", "#009e73"),
    "activations": ("activation_bytes", "#e69f00"),
}
_COSTS = {
    "macs": ("million multiply-adds for a sample", 1e6),
    "parameters": ("million parameters", 1e6),
    "peak_memory_bytes": ("MB of peak memory", 1e6),
    "seconds_per_batch": ("ms for a batch", 1e-3),
}


def curve_charts(findings: Findings) -> Charts:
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
    text = "Each line is one run, and each dot an evaluation, whose time counts. The dashed line is the target."
    return ((_curves(pd.DataFrame(points), metric), text) for metric, points in rows.items())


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
    origins = palette({"imported": "#8a8a8a", "measured here": "#0072b2"}, points["origin"])
    best = base.transform_filter(alt.datum.front)
    layers = [
        best.mark_line(interpolate="step-after", color="#d55e00", strokeWidth=1.5, aria=False),
        best.mark_point(size=220, color="#d55e00", aria=False),
        base.mark_circle(size=70, opacity=1).encode(
            color=alt.Color("origin:N", scale=origins, title=None), tooltip=tooltip
        ),
    ]
    if len(rows) <= _MOST_NAMED:  # print and phones have no tooltips
        inward = alt.ExprRef("scale('x', datum.time) > width / 2 ? 'right' : 'left'")
        layers.append(base.mark_text(align=inward, dy=-14, fontSize=11, aria=False).encode(text="name:N"))
    return finish(layers, _HEIGHT)


def _scale(values: "pd.Series[float]") -> alt.Scale:
    spans_decades = values.min() > 0 and values.max() > 20 * values.min()
    return alt.Scale(type="log") if spans_decades else alt.Scale(zero=False, padding=25)


def phase_charts(findings: Findings) -> Charts:
    trained = (result for result in findings.results if result.typical("update_seconds"))
    bars = {
        name_of(findings, result): {part: result.typical(f"{part}_seconds") or 0 for part in PHASES}
        for result in trained
    }
    if bars:
        text = "Each part's share of a step. Where a framework runs a step as one program, the parts were timed apart."
        yield stacked_bars(bars, _PHASES, "share of a step", "seconds", as_shares=True), text


def memory_charts(findings: Findings) -> Charts:
    bars = {
        name_of(findings, result): {part: (result.typical(metric) or 0) / 1e6 for part, (metric, _) in _MEMORY.items()}
        for result in findings.results
        if result.typical("activation_bytes") is not None
    }
    if bars:
        text = "Activations are what the forward pass keeps for the backward one. Workspace and libraries come on top."
        yield stacked_bars(bars, {part: colour for part, (_, colour) in _MEMORY.items()}, "MB on each rank", "MB"), text


def profile_parts(findings: Findings, view: str, column: str) -> dict[str, dict[str, float]]:
    """By configuration's key, from the costliest part on."""
    parts: dict[str, dict[str, float]] = defaultdict(dict)
    for row in findings.extra_tables["profile"]:
        if row["by"] == view:
            parts[row["configuration"]][row["part"]] = row[column]
    return parts


def operator_charts(findings: Findings) -> Charts:
    parts = profile_parts(findings, "operator type", "seconds")
    if bars := {name_of(findings, result): parts[result.key] for result in findings.results if result.key in parts}:
        text = "From an extra pass that is in no time above. The profiler slows small operators most."
        yield stacked_bars(bars, _OPERATORS, "share of the operators' time", "seconds", as_shares=True), text


def similarity_charts(findings: Findings) -> Charts:
    names = {result.key: name_of(findings, result) for result in findings.results}
    cells = pd.DataFrame(
        {"across": names[row["other"]], "down": names[row["configuration"]], "value": row["similarity"]}
        for row in findings.extra_tables["similarity"]
    )
    if 1 < len(cells) <= _MOST_COMPARED**2:
        text = "How alike the mixes of operators are: the cosine between their times by type."
        yield share_map(cells, cells["down"] + " and " + cells["across"], "similarity"), text


def accuracy_charts(findings: Findings) -> Charts:
    """As in Bianco et al., 2018."""
    rated = [result for result in findings.results if result.typical("published_accuracy")]
    if len(set(map(_architecture, rated))) < 2:
        return
    for metric, (title, unit) in _COSTS.items():
        rows = [
            {"model": _architecture(result), "cost": cost / unit, "accuracy": result.typical("published_accuracy")}
            | {"configuration": name_of(findings, result)}
            for result in rated
            if (cost := result.typical(metric))
        ]
        if rows:
            text = "The accuracy is torchvision's published figure for trained weights; it was not measured here."
            yield _labelled_points(pd.DataFrame(rows).drop_duplicates(["model", "cost"]), title), text


def _architecture(result: Result) -> str:
    return " ".join(filter(None, map(result.setting, ("model.architecture", "model.weights")))) or "resnet18"


def _labelled_points(points: pd.DataFrame, title: str) -> Chart:
    published = "ImageNet top-1 accuracy, as published"
    lines = {"configuration": points["configuration"], "cost": amounts(points["cost"], title)}
    tooltip = tooltips(points, lines | {"published accuracy": map("{:.2%}".format, points["accuracy"])})
    base = alt.Chart(points).encode(
        x=alt.X("cost:Q", title=title, scale=alt.Scale(type="log", nice=False, padding=70)),
        y=alt.Y("accuracy:Q", title=published, scale=alt.Scale(zero=False, padding=15), axis=alt.Axis(format="~%")),
    )
    # Hollow, since half of what places each point was not measured here.
    dots = base.mark_point(size=70, color="#0072b2").encode(tooltip=tooltip)
    names = alt.Chart(points.sort_values("cost").drop_duplicates("model", keep="last"), encoding=base.encoding)
    return finish([dots, names.mark_text(align="left", dx=7, fontSize=11, aria=False).encode(text="model:N")], 340)
