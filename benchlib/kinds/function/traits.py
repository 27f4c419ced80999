from benchlib.core.traits import Column, Traits

TRAITS = Traits(
    quantity="time",
    scales=(("ns a call", 1e-9), ("µs a call", 1e-6), ("ms a call", 1e-3), ("s a call", 1)),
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
