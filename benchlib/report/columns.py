"""The figures that stand beside the headline metric."""

from benchlib.core.traits import Column
from benchlib.report.findings import Findings

_ENERGY = (
    Column("joules", "energy, J"),
    Column("joules_to_quality", "energy to quality, J"),
    Column("joules_per_sample", "mJ a sample", 1e-3),
    Column("joules_per_call", "mJ a call", 1e-3),
    Column("gpu_utilisation", "GPU busy, %", 0.01),
    Column("gpu_memory_bytes", "GPU memory, MB", 1e6),
)


def columns(findings: Findings) -> list[Column]:
    return findings.filled([*findings.traits.columns, *_ENERGY])
