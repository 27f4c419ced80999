"""What all charts share, and those with a row for each configuration: its values, its ratios and its stalls."""

import math
import sys
import textwrap
from collections.abc import Iterable, Iterator, Mapping
from typing import Any, cast

import altair as alt
import pandas as pd

from benchlib.core.stats import Estimate
from benchlib.core.suites import BENCHMARK
from benchlib.report.details import diagnoses
from benchlib.report.findings import Findings, Result
from benchlib.report.suites import other_axes
from benchlib.report.wording import figure, quantity, span, unit

Chart = dict[str, Any]
# Each with its caption.
Charts = Iterator[tuple[Chart, str]]

# Okabe and Ito's colours, which colour-blind readers can tell apart, with the palest last.
_PALETTE = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#222222", "#56b4e9", "#b8a900"]
COLOURS = {
    "baseline": "#222222",
    "faster": "#0072b2",
    "slower": "#d55e00",
    "equivalent": "#009e73",
    "inconclusive": "#8a8a8a",
    "not compared": "#56566b",
    "missed the target": "#cc79a7",
}
_PART_COLOURS = {
    "compute": "#009e73",
    "preparation stall": "#e69f00",
    "fetch stall": "#0072b2",
    "loading stall": "#cc79a7",
}
_ROW_HEIGHT = 30
_LINE_HEIGHT = 14
# In characters: a line of a row's name, and an axis's title. A phone has room for no more.
_LONGEST_LINE, _LONGEST_TITLE = 44, 56
_ROWS = alt.Y(
    "label:N",
    sort=alt.EncodingSortField("place", op="min"),
    title=None,
    axis=alt.Axis(
        labelExpr=r"split(datum.label, '\n')",
        labelLineHeight=_LINE_HEIGHT,
        labelLimit=0,
        labelOffset=alt.ExprRef(rf"{-_LINE_HEIGHT / 2} * (length(split(datum.label, '\n')) - 1)"),
    ),
)
# Beyond this factor, the small values of a linear axis would all look like zero.
_WIDEST_LINEAR_RANGE = 30
# Vega writes 2e+3 on some axes. As in `figure`, exponents are for the very large and the very small.
_PLAIN_LABEL = (
    "indexof(datum.label, 'e') > 0 && abs(datum.value) >= 1e-4 && abs(datum.value) < 1e15"
    " ? format(datum.value, ',~r') : datum.label"
)


def scale_over(values: Iterable[float], bounds: Iterable[float | None]) -> alt.Scale:
    """It holds every value and the whole of every interval, from zero where it can, so that lengths compare."""
    values = list(values)
    ends = [*values, *(bound for bound in bounds if bound is not None)]
    least, most = min(ends), max(ends)
    if least > 0 and min(values) < most / _WIDEST_LINEAR_RANGE:
        return _log_scale(least, most, 1.5)
    return alt.Scale(domain=[_widened(min(least, 0), 1.03), _widened(max(most, 0), 1.03)])


def _log_scale(least: float, most: float, margin: float) -> alt.Scale:
    return alt.Scale(type="log", domain=[least / margin, _widened(most, margin)], nice=False)


def _widened(end: float, margin: float) -> float:
    return math.copysign(min(abs(end) * margin, sys.float_info.max), end)


def palette(colours: Mapping[str, str], names: Iterable[str]) -> alt.Scale:
    """Only the names that occur, so that the legend has no others."""
    present = sorted(set(names), key=list(colours).index)
    return alt.Scale(domain=present, range=[colours[name] for name in present])


def tooltips(points: pd.DataFrame, lines: Mapping[str, Any]) -> list[alt.Tooltip]:
    """Adds each line's texts to the points. Units go in the texts, since Vega reads a title as part of a program."""
    for place, texts in enumerate(lines.values()):
        points[f"tip{place}"] = list(texts)
    return [alt.Tooltip(f"tip{place}:N", title=title) for place, title in enumerate(lines)]


def amounts(values: Iterable[float], unit: str) -> list[str]:
    return [f"{figure(value)} {unit}" for value in values]


def estimate_lines(points: pd.DataFrame, unit: str) -> dict[str, list[str]]:
    """A tooltip's lines for points that each have a value and its interval."""
    ends = zip(points["low"], points["high"], strict=True)
    spans = ["none" if pd.isna(low) else f"{span(low, high)} {unit}" for low, high in ends]
    return {"typical": amounts(points["value"], unit), "95% interval": spans}


def value_title(findings: Findings) -> str:
    return f"{unit(findings)} ({findings.better} is better)"


def value_charts(findings: Findings) -> Charts:
    rows = [
        (result, findings.trial_values(result), result.row.value) for result in findings.results if result.row.value
    ]
    if rows:
        values = [value for _, trials, estimate in rows for value in (*trials.values(), estimate.value)]
        scale = scale_over(values, (bound for *_, estimate in rows for bound in (estimate.low, estimate.high)))
        text = "Each dot is one trial in its own process, the diamond the typical value (geometric mean), "
        layers = _dots(findings, rows, value_title(findings), scale, unit(findings))
        yield _finish_named(layers), text + "the bar its 95% interval."


def ratio_charts(findings: Findings) -> Charts:
    rows = [(rival, _round_ratios(findings, rival), rival.row.ratio) for rival in findings.compared if rival.row.ratio]
    if not (rows and findings.comparison):
        return
    margin = 1 + findings.comparison.tolerance
    shown = [1 / margin, margin, *(ratio for _, rounds, ends in rows for ratio in (*rounds.values(), *ends) if ratio)]
    scale = _log_scale(min(shown), max(shown), 1.03)
    baseline = f"{findings.comparison.axis}={findings.comparison.baseline}"
    title = f"{quantity(findings)} as a ratio to {baseline} ({findings.better} is better)"
    if len(title) > _LONGEST_TITLE:
        title = f"ratio to the baseline ({findings.better} is better)"
    zone = alt.Chart(pd.DataFrame([{"from": 1 / margin, "to": margin, "even": 1}]))
    band = zone.mark_rect(color="#ececec", aria=False).encode(x=alt.X("from:Q", title=title), x2="to:Q")
    line = zone.mark_rule(color="#222222", aria=False).encode(x=alt.X("even:Q", title=title))
    dots = _dots(findings, rows, title, scale, f"times the baseline's {quantity(findings)}")
    text = (
        f"Each dot is one round, the diamond the typical ratio of {quantity(findings)} to {baseline}, the bar its "
        "interval. A verdict of faster or slower needs the whole bar outside the grey band of tolerance."
    )
    yield _finish_named([band, line, *dots]), text


def stall_charts(findings: Findings) -> Charts:
    if parts := {name_of(findings, diagnosis.result): diagnosis.parts for diagnosis in diagnoses(findings)}:
        text = (
            "Compute is the model on ready-made batches. Preparation stall is what loading cached data adds, and "
            "fetch stall what storage adds to that. Means over the trials; their intervals are under Other metrics."
        )
        yield stacked_bars(parts, _PART_COLOURS, "seconds in an epoch", "seconds"), text


def stacked_bars(
    bars: Mapping[str, Mapping[str, float]], colours: Mapping[str, str], title: str, unit: str, as_shares: bool = False
) -> Chart:
    """A bar for each configuration, with its parts in the order of their colours."""
    rows = [
        {"configuration": name, "place": place, "part": part, "amount": amount, "order": list(colours).index(part)}
        for place, (name, parts) in enumerate(bars.items())
        for part, amount in parts.items()
    ]
    parts = _labelled(pd.DataFrame(rows))
    lines = {"configuration": parts["configuration"], "part": parts["part"], "amount": amounts(parts["amount"], unit)}
    tooltip = tooltips(parts, lines)
    encoded = (
        alt.Chart(parts)
        .mark_bar(size=18)
        .encode(
            x=alt.X("amount:Q", title=title, stack="normalize" if as_shares else "zero"),
            y=_ROWS,
            color=alt.Color("part:N", scale=palette(colours, parts["part"]), title=None, legend=alt.Legend(columns=4)),
            order="order:Q",
            tooltip=tooltip,
        )
    )
    return _finish_named([encoded])


def name_of(findings: Findings, result: Result) -> str:
    if findings.is_suite and findings.baselines.get(result.group_name) is not result:
        return ", ".join(
            [result.labels[BENCHMARK], *(f"{axis}={result.labels[axis]}" for axis in other_axes(findings))]
        )
    return ", ".join(f"{axis}={result.labels[axis]}" for axis in findings.axes) or findings.name


def _round_ratios(findings: Findings, result: Result) -> dict[tuple[int, int], float]:
    baseline = findings.trial_values(findings.baselines[result.group_name])
    ratios = {key: value / baseline[key] for key, value in findings.trial_values(result).items() if key in baseline}
    return {key: ratio for key, ratio in ratios.items() if 0 < ratio < math.inf}


def _dots(
    findings: Findings,
    rows: list[tuple[Result, dict[tuple[int, int], float], Estimate]],
    title: str,
    scale: alt.Scale,
    unit: str,
) -> list[alt.Chart]:
    """A row per result: its points, under its interval and its typical value."""
    typical, points = [], []
    for place, (result, values, estimate) in enumerate(rows):
        verdict = "missed the target" if result.misses else result.verdict or "not compared"
        # The user's words appear only as data, never as field names or in expressions.
        row = {"configuration": name_of(findings, result), "place": place, "verdict": verdict}
        typical.append(row | estimate._asdict())
        points += [row | {"round": repeat, "value": value} for (repeat, _), value in values.items()]
    summary = _labelled(pd.DataFrame(typical))
    trials = _labelled(pd.DataFrame(points, columns=["configuration", "place", "verdict", "round", "value"]))
    colour = alt.Color("verdict:N", scale=palette(COLOURS, summary["verdict"]), title=None)
    shared: dict[str, Any] = {"y": _ROWS, "color": colour}
    x = alt.X("value:Q", title=title, scale=scale, axis=alt.Axis(tickCount=8, labelOverlap=True))
    trial_lines = {"configuration": trials["configuration"], "round": trials["round"]}
    of_trial = tooltips(trials, trial_lines | {"value": amounts(trials["value"], unit)})
    typical_lines = {"configuration": summary["configuration"], "verdict": summary["verdict"]}
    of_typical = tooltips(summary, typical_lines | estimate_lines(summary, unit))
    return [
        alt.Chart(trials).mark_circle(size=36, opacity=0.45, yOffset=7).encode(x=x, tooltip=of_trial, **shared),
        alt.Chart(summary.dropna())
        .mark_rule(strokeWidth=2.5, yOffset=-3)
        .encode(x=alt.X("low:Q", title=title), x2="high:Q", **shared),
        alt.Chart(summary)
        .mark_point(shape="diamond", filled=True, size=110, opacity=1, yOffset=-3)
        .encode(x=x, tooltip=of_typical, **shared),
    ]


def _labelled(rows: pd.DataFrame) -> pd.DataFrame:
    """Long names wrap, since they often differ only at their ends. Spaces are kept, so that no two become one."""
    wrapper = textwrap.TextWrapper(_LONGEST_LINE, expand_tabs=False, replace_whitespace=False, drop_whitespace=False)
    return rows.assign(label=[wrapper.fill(name) for name in rows["configuration"]])


def _finish_named(layers: list[alt.Chart]) -> Chart:
    labels = set(cast(pd.DataFrame, layers[-1].data)["label"])
    return finish_rows(layers, len(labels), max(label.count("\n") + 1 for label in labels))


def finish_rows(layers: list[alt.Chart], rows: int, lines: int = 0) -> Chart:
    """The page shrinks such a chart to the rows that a filter leaves. `lines` is the length of its longest name."""
    step = max(_ROW_HEIGHT, lines * _LINE_HEIGHT + 8)
    return finish(layers, rows * step) | {"usermeta": {"step": step, "lines": lines}}


def finish(layers: list[alt.Chart], height: int) -> Chart:
    chart = (
        alt.layer(*layers)
        .properties(width="container", height=height, autosize={"type": "fit-x", "contains": "padding"})
        .configure(font="system-ui, sans-serif")
        .configure_axis(labelFontSize=12, titleFontSize=12, titleFontWeight="normal", gridColor="#eeeeee")
        .configure_axisQuantitative(labelExpr=_PLAIN_LABEL, labelSeparation=6)
        .configure_axisY(labelLimit=380, ticks=False, domain=False, labelPadding=8)
        .configure_legend(orient="top", labelFontSize=12)
        .configure_view(stroke=None)
    )
    with alt.data_transformers.disable_max_rows():
        specification: dict[str, Any] = chart.to_dict(validate=False)
    return specification


def by_configuration(names: list[str]) -> dict[str, Any]:
    """Shapes tell apart what eight colours cannot."""
    domain, legend = list(dict.fromkeys(names)), alt.Legend(columns=2, labelLimit=420, symbolLimit=0)
    shapes = ["circle", "square", "triangle-up", "diamond", "cross"]
    return {
        "color": alt.Color(
            "configuration:N", scale=alt.Scale(domain=domain, range=_PALETTE), title=None, legend=legend
        ),
        "shape": alt.Shape("configuration:N", scale=alt.Scale(domain=domain, range=shapes), title=None, legend=legend),
    }
