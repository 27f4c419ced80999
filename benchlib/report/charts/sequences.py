"""Charts along commits, along a search's trials, and along the time of a round."""

from typing import Any

import altair as alt
import pandas as pd

from benchlib.core.settings import HISTORY, caption, without
from benchlib.report.charts.common import (
    COLOURS,
    Charts,
    amounts,
    by_configuration,
    estimate_lines,
    finish,
    name_of,
    palette,
    tooltips,
    value_title,
)
from benchlib.report.findings import Findings
from benchlib.report.history import STEPS
from benchlib.report.wording import figure, unit

_SIGNALS = {
    "cores_busy": ("cores busy, in any process", 1.0),
    "resident_bytes": ("resident memory, MB", 1e6),
    "disk_read_bytes_per_s": ("read from disk, MB/s", 1e6),
    "network_received_bytes_per_s": ("received, MB/s", 1e6),
    "cpu_watts": ("CPU power, W", 1.0),
    "gpu_watts": ("GPU power, W", 1.0),
    "gpu_utilisation": ("GPU utilisation, %", 0.01),
    "gpu_memory_bytes": ("GPU memory, MB", 1e6),
    "gpu_clock_mhz": ("GPU clock, MHz", 1.0),
    "gpu_temperature_c": ("GPU temperature, °C", 1.0),
}
_MOST_LINES, _FEWEST_POINTS = 8, 3
# Of a signal in its unit, below which a chart would show only noise.
_QUIET = 0.1


def history_charts(findings: Findings) -> Charts:
    rows = findings.extra_tables[HISTORY]
    if not any(row["value"] for row in rows):
        return
    commits = pd.DataFrame(rows)
    commits["short"], commits["piece"] = commits["commit"].str[:7], commits["value"].isna().cumsum()
    points = commits[commits["value"].notna()].drop(columns=["ratio", "ratio_low", "ratio_high", "rounds"])
    named = {"commit": points["short"], "subject": points["subject"]}
    tooltip = tooltips(points, named | estimate_lines(points, unit(findings)))
    x = alt.X(
        "place:Q",
        title=f"commits since {rows[0]['commit'][:7]}",
        scale=alt.Scale(domain=[0, rows[-1]["place"]], nice=False),
        axis=alt.Axis(tickCount=min(rows[-1]["place"], 10), format="d"),
    )
    title, scale = value_title(findings), alt.Scale(zero=False)
    y, line = alt.Y("value:Q", title=title, scale=scale), alt.Chart(points)
    steps = points[points["verdict"].isin(STEPS)]
    marked, colour = alt.Chart(steps), alt.Color("verdict:N", scale=palette(COLOURS, steps["verdict"]), title=None)
    marks = [
        marked.mark_rule(strokeWidth=2).encode(x=x, color=colour),
        marked.mark_text(align="right", dx=-4, y=8).encode(x=x, text="short:N", color=colour),
    ]
    layers = [
        line.mark_area(color="#c8c8c8", opacity=0.5).encode(
            x=x, y=alt.Y("low:Q", title=title, scale=scale), y2="high:Q", detail="piece:N"
        ),
        line.mark_line(color=COLOURS["baseline"], strokeWidth=1).encode(x=x, y=y, detail="piece:N"),
        *(marks if len(steps) else []),
        line.mark_circle(color=COLOURS["baseline"], size=30, opacity=1).encode(x=x, y=y, tooltip=tooltip),
    ]
    text = (
        "Each dot is a commit's typical value, and the band its 95% interval. A vertical line marks a step that fresh "
        "rounds confirmed, and the line breaks at a commit that could not be measured."
    )
    yield finish(layers, 280), text


def search_charts(findings: Findings) -> Charts:
    if not (tuning := findings.manifest.tuning):
        return
    rows = [
        {"tried": caption(earlier.labels), "stage": trial.repeat, "value": trial.metrics[findings.metric]}
        | {"configuration": caption(without(earlier.labels, *tuning["default"])) or "trial"}
        | {"result": f"{caption(earlier.labels)} ({earlier.stage})"}
        for earlier, trial in findings.earlier
        if findings.metric in trial.metrics and trial.status == "ok" and earlier.stage == "search"
    ]
    if rows:
        points = pd.DataFrame(rows)
        tooltip = tooltips(points, {"tried": points["tried"], "value": amounts(points["value"], unit(findings))})
        dots = (
            alt.Chart(points)
            .mark_point(filled=True, size=60)
            .encode(
                x=alt.X("stage:O", title="stage of the search", axis=alt.Axis(labelAngle=0)),
                y=alt.Y("value:Q", title=unit(findings)),
                xOffset="configuration:N",
                tooltip=tooltip,
                **by_configuration(list(points["configuration"])),
            )
        )
        text = "Each dot is one trial of the search. These choose the winner, and count in no result."
        yield finish([dots], 220), text


def machine_charts(findings: Findings) -> Charts:
    """The machine's signals in the course of the first round's trials."""
    shown = findings.results[:_MOST_LINES]
    names = {result.trials[0].trial: name_of(findings, result) for result in shown}
    rows = [row for row in findings.extra_tables["telemetry"] if row["trial"] in names]
    if len(rows) < _FEWEST_POINTS * len(names):
        return
    marks = by_configuration(list(names.values()))
    for signal, (title, scale) in _SIGNALS.items():
        points: list[dict[str, Any]] = [
            {"configuration": names[row["trial"]], "timed": row["timed"] == "true"}
            | {"seconds": row["seconds"], "value": row[signal] / scale}
            for row in rows
            if row.get(signal) is not None
        ]
        if any(point["value"] > _QUIET for point in points):
            frame = pd.DataFrame(points)
            figures = {"after": amounts(frame["seconds"], "seconds"), title: map(figure, frame["value"])}
            tooltip = tooltips(frame, {"configuration": frame["configuration"], **figures})
            base = alt.Chart(frame).encode(
                x=alt.X("seconds:Q", title="seconds since the trial began"),
                y=alt.Y("value:Q", title=title),
                color=marks["color"],
            )
            dots = base.transform_filter(alt.datum.timed).mark_circle(opacity=1).encode(tooltip=tooltip)
            has_dots = any(point["timed"] for point in points)
            yield finish([base.mark_line(strokeWidth=1.25, aria=False), *[dots] * has_dots], 130), ""
