from benchlib.core.profiles import Profiler
from benchlib.core.scripts import PARTS
from benchlib.core.traits import Column, Traits

_SHARES = [Column(f"{part}_share", f"{part}, %", 0.01) for part in PARTS]

TRAITS = Traits(
    quantity="time",
    scales=(("µs a step", 1e-6), ("ms a step", 1e-3), ("s a step", 1)),
    methods=("threads",),
    profiler=Profiler.STACKS,
    timed=("seconds_per_step",),
    terminal_columns=_SHARES[:1],
    columns=(
        *_SHARES,
        Column("startup_seconds", "start-up, s"),
        Column("evaluation_seconds", "an evaluation, s"),
        Column("checkpoint_seconds", "a checkpoint, s"),
        Column("peak_memory_bytes", "peak memory, MB", 1e6),
    ),
    columns_title="Where a step's time goes",
)
