"""The figures that stand beside a loader's speed."""

from typing import NamedTuple

from benchlib.report.findings import Findings, Result
from benchlib.report.sentences import figure


class Column(NamedTuple):
    metric: str
    heading: str
    unit: float = 1

    def cell(self, result: Result) -> str:
        row = result.metric(self.metric)
        return figure(float(row["value"]) / self.unit) if row and row["value"] else ""


_COLUMNS = (
    Column("startup_seconds", "start-up, s"),
    Column("first_batch_seconds", "first batch, s"),
    Column("batch_wait_p99_ms", "p99 wait, ms"),
    Column("cpu_cores", "cores busy"),
    Column("peak_memory_bytes", "memory, MB", 1e6),
    Column("shuffle_quality", "shuffle quality"),
    Column("conversion_seconds", "conversion, s"),
    Column("disk_bytes", "on disk, MB", 1e6),
)


def columns(findings: Findings) -> list[Column]:
    if findings.manifest["kind"] != "loader":
        return []
    return [column for column in _COLUMNS if any(map(column.cell, findings.results))]
