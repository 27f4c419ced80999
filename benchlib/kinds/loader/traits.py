from benchlib.core.profiles import Profiler
from benchlib.core.traits import DATA, Column, Traits

_RESUME = Column("resume_seconds", "resume, s")
_COSTS = (
    Column("startup_seconds", "start-up, s"),
    Column("first_batch_seconds", "first batch, s"),
    _RESUME,
    Column("batch_wait_p99_ms", "p99 wait, ms"),
    Column("cpu_cores", "cores busy"),
    Column("peak_memory_bytes", "memory, MB", 1e6),
    Column("shuffle_quality", "shuffle quality"),
    Column("conversion_seconds", "conversion, s"),
    Column("disk_bytes", "on disk, MB", 1e6),
)
_PADDING = Column("padding_share", "padding, %", 0.01)

TRAITS = Traits(
    profiler=Profiler.STACKS,
    timed=("samples_per_s", "tokens_per_s"),
    unit="samples/s",
    quantity="throughput",
    work=(*DATA, "model", "sequence_length", "count"),
    methods=("loader", "workers", "threads", "batch_size"),
    terminal_columns=[_RESUME],
    columns=_COSTS,
    with_headline={
        "tokens_per_s": {
            "unit": "tokens/s",
            "terminal_columns": [_PADDING, _RESUME],
            "columns": (_PADDING, *_COSTS, Column("tokenising_seconds", "tokenising, s")),
        }
    },
    columns_title="What the speed costs",
    columns_note="Conversion is measured once.",
    charts=["stalls"],
    tables=["loading predictions", "payback", "scaling"],
)
