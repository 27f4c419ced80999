"""Charts for `step`: its phases, its memory, and published accuracy against what a model costs."""

from collections.abc import Iterator

import altair as alt
import pandas as pd

from benchlib.ml import catalog
from benchlib.ml.contracts.compute import PHASES
from benchlib.report.charts.common import Chart, amounts, finish, name_of, stacked_bars, tooltips
from benchlib.report.findings import Findings, Result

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
