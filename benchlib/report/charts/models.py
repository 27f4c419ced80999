"""Charts of models: learning curves, the Pareto front, and a step's phases and memory."""

from collections import defaultdict
from collections.abc import Iterator

import altair as alt
import pandas as pd

from benchlib.core.traits import Race
from benchlib.ml import catalog
from benchlib.ml.contracts.compute import PHASES
from benchlib.report.charts.common import Chart, amounts, by_configuration, finish, name_of, stacked_bars, tooltips
from benchlib.report.findings import Findings, Result
from benchlib.report.leaderboards import Board
from benchlib.report.wording import figure

# Charts for `train` and `inference`: curves, and the Pareto front.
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


# Charts for `step`: its phases, its memory, and published accuracy against what a model costs.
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


def front_ends(findings: Findings) -> dict[str, str]:
    used = dict.fromkeys(result.setting("framework") for result in findings.results)
    return {name: catalog.framework(name).front_end for name in used}


def phase_chart(findings: Findings) -> Chart | None:
    trained = (result for result in findings.results if result.typical("update_seconds"))
    bars = {
        name_of(findings, result): {part: result.typical(f"{part}_seconds") or 0 for part in PHASES}
        for result in trained
    }
    return stacked_bars(bars, _PHASES, "share of a step", "seconds", as_shares=True)


def memory_chart(findings: Findings) -> Chart | None:
    bars = {
        name_of(findings, result): {part: (result.typical(metric) or 0) / 1e6 for part, (metric, _) in _MEMORY.items()}
        for result in findings.results
        if result.typical("activation_bytes") is not None
    }
    return stacked_bars(bars, {part: colour for part, (_, colour) in _MEMORY.items()}, "MB on each rank", "MB")


def accuracy_charts(findings: Findings) -> Iterator[Chart]:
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
            yield _labelled_points(pd.DataFrame(rows).drop_duplicates(["model", "cost"]), title)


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
