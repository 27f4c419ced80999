"""Each kernel's rate against its arithmetic intensity, under the machine's two ceilings."""

from collections import defaultdict
from collections.abc import Iterator
from statistics import median
from typing import Any

import altair as alt
import pandas as pd

from benchlib.core.settings import caption
from benchlib.report.charts.common import Chart, amounts, by_configuration, finish, name_of, tooltips
from benchlib.report.findings import Findings, Result
from benchlib.report.wording import figure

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
        yield _chart(findings, results, compute, bandwidth / 1000), text


def _chart(findings: Findings, results: list[Result], tflops: float, tb_per_s: float) -> Chart:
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
