from benchlib.core.profiles import Profiler
from benchlib.core.traits import CALL_SCALES, Column, Traits

TRAITS = Traits(
    profiler=Profiler.STACKS,
    timed=("seconds_per_call",),
    quantity="time",
    scales=CALL_SCALES,
    short_round_seconds=0.2,
    work=("make_inputs", "seed"),
    sizes=("make_inputs",),
    methods=("threads",),
    invented_for="make_inputs",
    returns_results=True,
    columns=(
        Column("first_call_seconds", "first call, ms", 1e-3),
        Column("peak_memory_bytes", "peak memory, MB", 1e6),
        Column("cpu_cores", "cores busy"),
    ),
)
