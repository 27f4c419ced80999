"""How well a trial scales over nodes, and which rank is the slowest, in words."""

from collections.abc import Iterator
from typing import Any

from benchlib.report.findings import Findings
from benchlib.report.wording import figure, given, span
from benchlib.results.verdicts import UNPAIRED

_MOST_ROWS = 4


def scaling_sentences(findings: Findings) -> list[str]:
    rows = findings.extra_tables["scaling"]
    said = [
        given(findings.by_key[row["configuration"]].name if findings.varied else "", claim)
        for row in rows[-_MOST_ROWS:]
        for claim in _claims(row, findings)
    ]
    return said + [f"scaling.csv has {len(rows) - _MOST_ROWS} more configurations."] * (len(rows) > _MOST_ROWS)


def _claims(row: dict[str, Any], findings: Findings) -> Iterator[str]:
    if row["efficiency"]:
        against = findings.by_key[row["against"]].name
        efficiency = f"{figure(row['efficiency'])}{_interval(row, 'efficiency')}"
        doubt = ", which ran at another time" if UNPAIRED in (row["note"] or "") else ""
        yield f"the scaling efficiency is {efficiency} against {against}{doubt}."
    work = findings.traits.rank_work
    if (row["lag_low"] or 0) > 1:
        lag = f"{figure(row['lag'])} times as long as the others{_interval(row, 'lag')}"
        yield f"the slowest rank is {row['slowest_rank']}, on {row['slowest_host']}; its {work} takes {lag}."
    elif row["lag_low"]:
        yield f"no rank's {work} was shown to take longer than that of the others."


def _interval(row: dict[str, Any], name: str) -> str:
    return f" (95% interval {span(row[f'{name}_low'], row[f'{name}_high'])})" if row[f"{name}_low"] else ""
