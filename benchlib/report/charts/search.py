"""A chart of what a search tried."""

from collections.abc import Iterator

import altair as alt
import pandas as pd

from benchlib.core.settings import caption, without
from benchlib.report.charts.common import Chart, amounts, by_configuration, finish, tooltips
from benchlib.report.findings import Findings
from benchlib.report.wording import unit


def search_charts(findings: Findings) -> Iterator[tuple[Chart, str]]:
    if not (tuning := findings.manifest.tuning):
        return
    rows = [
        {"tried": caption(earlier.labels), "stage": trial.repeat, "value": trial.metrics[findings.metric]}
        | {"configuration": caption(without(earlier.labels, *tuning["default"])) or "trial"}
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
