"""A chart of a history."""

from collections.abc import Iterator

import altair as alt
import pandas as pd

from benchlib.core.revisions import HISTORY
from benchlib.report.charts.common import COLOURS, Chart, estimate_lines, finish, tooltips
from benchlib.report.findings import Findings
from benchlib.report.history import STEPS
from benchlib.report.wording import unit

_CAPTION = (
    "Each dot is a commit's typical value, and the band its 95% interval. A vertical line marks a step that fresh "
    "rounds confirmed, and the line breaks at a commit that could not be measured."
)


def history_charts(findings: Findings) -> Iterator[tuple[Chart, str]]:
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
        axis=alt.Axis(tickMinStep=1, format="d"),
    )
    title, scale = f"{unit(findings)} ({findings.better} is better)", alt.Scale(zero=False)
    y, line = alt.Y("value:Q", title=title, scale=scale), alt.Chart(points)
    verdicts = [verdict for verdict in STEPS if verdict in set(points["verdict"])]
    marked = alt.Chart(points[points["verdict"].isin(STEPS)])
    colour = alt.Color(
        "verdict:N", scale=alt.Scale(domain=verdicts, range=[COLOURS[verdict] for verdict in verdicts]), title=None
    )
    marks = [
        marked.mark_rule(strokeWidth=2).encode(x=x, color=colour),
        marked.mark_text(align="right", dx=-4, y=8).encode(x=x, text="short:N", color=colour),
    ]
    layers = [
        line.mark_area(color="#c8c8c8", opacity=0.5).encode(
            x=x, y=alt.Y("low:Q", title=title, scale=scale), y2="high:Q", detail="piece:N"
        ),
        line.mark_line(color=COLOURS["baseline"], strokeWidth=1).encode(x=x, y=y, detail="piece:N"),
        *(marks if verdicts else []),
        line.mark_circle(color=COLOURS["baseline"], size=30, opacity=1).encode(x=x, y=y, tooltip=tooltip),
    ]
    yield finish(layers, 280), _CAPTION
