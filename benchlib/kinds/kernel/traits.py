from benchlib.core.profiles import Profiler
from benchlib.core.traits import CALL_SCALES, Column, Traits

_TERMINAL_COLUMNS = (Column("launch_seconds", "launch, µs", 1e-6), Column("gb_per_s", "GB/s"))
_COLUMNS = (
    *_TERMINAL_COLUMNS,
    Column("bus_gb_per_s", "bus GB/s"),
    Column("flops_per_byte", "FLOP/byte"),
    Column("utilisation", "of the peak, %", 0.01),
    Column("roofline_share", "of the roofline, %", 0.01),
    Column("cpu_cores", "cores busy"),
)

TRAITS = Traits(
    profiler=Profiler.OPERATORS,
    timed=("tflops", "seconds_per_call"),
    unit="TFLOP/s",
    quantity="throughput",
    with_headline={
        "seconds_per_call": {
            "quantity": "time",
            "scales": CALL_SCALES,
            "terminal_columns": _TERMINAL_COLUMNS,
            "columns": (Column("tflops", "TFLOP/s"), *_COLUMNS),
        }
    },
    short_round_seconds=0.2,
    work=("kernel", "direction", "ranks", "nodes", "seed", "fresh_inputs"),
    sizes=("kernel", "direction"),
    methods=("operator", "threads", "memory_format"),
    terminal_columns=(Column("seconds_per_call", "seconds"), *_TERMINAL_COLUMNS),
    columns=(Column("seconds_per_call", "ms a call", 1e-3), *_COLUMNS),
    charts=("roofline", "utilisation"),
    tables=("shares", "scaling"),
)
