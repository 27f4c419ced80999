from benchlib.core.traits import Column, Traits

TRAITS = Traits(
    unit="TFLOP/s",
    quantity="throughput",
    work=("kernel", "direction", "ranks", "seed"),
    sizes=("kernel", "direction"),
    methods=("operator", "threads"),
    terminal_columns=(Column("seconds_per_call", "seconds"), Column("gb_per_s", "GB/s")),
    columns=(
        Column("seconds_per_call", "ms a call", 1e-3),
        Column("gb_per_s", "GB/s"),
        Column("bus_gb_per_s", "bus GB/s"),
        Column("flops_per_byte", "FLOP/byte"),
        Column("utilisation", "of the peak, %", 0.01),
        Column("roofline_share", "of the roofline, %", 0.01),
        Column("cpu_cores", "cores busy"),
    ),
    charts=("roofline", "utilisation"),
)
