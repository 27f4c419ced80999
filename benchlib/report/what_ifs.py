"""The predictions that a reader needs: those that the spec did not measure anyway."""

from typing import Any

from benchlib.report.findings import Findings, Result


def what_ifs(findings: Findings) -> list[tuple[Result, dict[str, Any]]]:
    measured = {_cell(each, f"{each.labels.get('workers')} workers") for each in findings.results if each.is_ranked}
    rows = ((findings.by_key[row["configuration"]], row) for row in findings.sheets["predictions"])
    return [(result, row) for result, row in rows if _cell(result, row["what_if"]) not in measured]


def _cell(result: Result, workers: str) -> tuple[str, ...]:
    return workers, *(text for axis, text in result.labels.items() if axis != "workers")
