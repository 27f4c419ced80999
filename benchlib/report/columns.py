"""The figures that stand beside the headline metric."""

from typing import NamedTuple

from benchlib.report.findings import Findings, Result
from benchlib.report.wording import figure


class Column(NamedTuple):
    metric: str
    heading: str
    unit: float = 1

    def cell(self, result: Result) -> str:
        value = result.typical(self.metric)
        return "" if value is None else figure(value / self.unit)


_LOADER = (
    Column("startup_seconds", "start-up, s"),
    Column("first_batch_seconds", "first batch, s"),
    Column("batch_wait_p99_ms", "p99 wait, ms"),
    Column("cpu_cores", "cores busy"),
    Column("peak_memory_bytes", "memory, MB", 1e6),
    Column("shuffle_quality", "shuffle quality"),
    Column("conversion_seconds", "conversion, s"),
    Column("disk_bytes", "on disk, MB", 1e6),
)
_TRAIN = (
    Column("training_seconds_to_quality", "without evaluation, s"),
    Column("epochs_to_quality", "epochs"),
    Column("samples_to_quality", "samples"),
    Column("samples_per_s", "samples/s"),
    Column("first_step_seconds", "first step, s"),
)
_INFERENCE = (
    *(Column(f"latency_p{each}_ms", f"p{each}, ms") for each in (50, 90, 99)),
    Column("latency_early_stopping_ms", "MLPerf estimate, ms"),
    Column("samples_per_s", "items/s"),
    *(Column(name, f"{name}, %", 0.01) for name in ("accuracy", "top5_accuracy", "f1", "exact_match")),
    Column("setup_seconds", "set-up, s"),
)
_STEP = (
    Column("samples_per_s", "samples/s"),
    Column("compile_seconds", "compiling, s"),
    Column("parameters", "parameters, M", 1e6),
    Column("macs", "multiply-adds, M", 1e6),
    Column("tflops", "GFLOP/s", 1e-3),
    Column("utilisation", "of the peak, %", 0.01),
    Column("cpu_cores", "cores busy"),
    Column("peak_memory_bytes", "memory, MB", 1e6),
    Column("published_accuracy", "published accuracy, %", 0.01),
)
_KERNEL = (
    Column("seconds_per_call", "ms a call", 1e-3),
    Column("gb_per_s", "GB/s"),
    Column("bus_gb_per_s", "bus GB/s"),
    Column("flops_per_byte", "FLOP/byte"),
    Column("utilisation", "of the peak, %", 0.01),
    Column("roofline_share", "of the roofline, %", 0.01),
    Column("cpu_cores", "cores busy"),
)
_ENERGY = (
    Column("joules", "energy, J"),
    Column("joules_to_quality", "energy to quality, J"),
    Column("joules_per_sample", "mJ a sample", 1e-3),
    Column("joules_per_call", "mJ a call", 1e-3),
    Column("gpu_utilisation", "GPU busy, %", 0.01),
    Column("gpu_memory_bytes", "GPU memory, MB", 1e6),
)
_COLUMNS = {"loader": _LOADER, "train": _TRAIN, "inference": _INFERENCE, "step": _STEP, "kernel": _KERNEL}


def columns(findings: Findings) -> list[Column]:
    possible = (*_COLUMNS.get(findings.manifest["kind"], ()), *_ENERGY)
    return [column for column in possible if any(map(column.cell, findings.results))]
