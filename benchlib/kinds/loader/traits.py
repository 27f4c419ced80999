from benchlib.core.traits import DATA, Column, Traits

TRAITS = Traits(
    unit="samples/s",
    quantity="throughput",
    work=(*DATA, "model"),
    methods=("loader", "workers", "threads", "batch_size"),
    terminal_columns=[Column("resume_seconds", "resume, s")],
    columns=(
        Column("startup_seconds", "start-up, s"),
        Column("first_batch_seconds", "first batch, s"),
        Column("resume_seconds", "resume, s"),
        Column("batch_wait_p99_ms", "p99 wait, ms"),
        Column("cpu_cores", "cores busy"),
        Column("peak_memory_bytes", "memory, MB", 1e6),
        Column("shuffle_quality", "shuffle quality"),
        Column("conversion_seconds", "conversion, s"),
        Column("disk_bytes", "on disk, MB", 1e6),
    ),
    columns_title="What the speed costs",
    columns_note="Conversion is measured once.",
    charts=["stalls"],
    tables=["loading predictions"],
)
