"""The machine's signals in the course of the first round's trials."""

from collections.abc import Iterator
from typing import Any

import altair as alt
import pandas as pd

from benchlib.report.charts.common import Chart, amounts, by_configuration, finish, name_of, tooltips
from benchlib.report.findings import Findings
from benchlib.report.wording import figure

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
_MOST_LINES, _FEWEST_POINTS, _HEIGHT = 8, 3, 130
# Of a signal in its unit, below which a chart would show only noise.
_QUIET = 0.1


def time_line_charts(findings: Findings) -> Iterator[Chart]:
    shown = findings.results[:_MOST_LINES]
    names = {result.trials[0].trial: name_of(findings, result) for result in shown}
    rows = [row for row in findings.extra_tables["telemetry"] if row["trial"] in names]
    if len(rows) < _FEWEST_POINTS * len(names):
        return
    marks = by_configuration(list(names.values()))
    for signal, (title, unit) in _SIGNALS.items():
        points: list[dict[str, Any]] = [
            {"configuration": names[row["trial"]], "timed": row["timed"] == "true"}
            | {"seconds": row["seconds"], "value": row[signal] / unit}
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
            yield finish([base.mark_line(strokeWidth=1.25, aria=False), *[dots] * has_dots], _HEIGHT)
