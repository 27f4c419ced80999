from benchlib.core.profiles import Profiler
from benchlib.core.traits import DATA, Column, Race, Traits

TRAITS = Traits(
    profiler=Profiler.OPERATORS,
    timed=("latency_ms",),
    unit="ms of latency",
    quantity="latency",
    with_headline={
        "highest_rate": {
            "unit": "queries/s",
            "quantity": "highest rate",
            "terminal_columns": (
                Column("latency_p99_ms", "p99, ms"),
                Column("accuracy", "accuracy"),
                Column("f1", "f1"),
                Column("agreement", "agreement"),
            ),
            "race": None,
        }
    },
    work=(*DATA, "batch_size", "scenario", "rate", "slo"),
    methods=("runtime", "threads"),
    terminal_columns=(
        Column("samples_per_s", "items/s"),
        Column("tokens_per_s", "tokens/s"),
        Column("padding_share", "padding, %", 0.01),
        Column("accuracy", "accuracy"),
        Column("f1", "f1"),
        Column("agreement", "agreement"),
        Column("cost_per_10k_items", "cost/10k"),
    ),
    columns=(
        *(Column(f"latency_p{p}_ms", f"p{p}, ms") for p in (50, 90, 99)),
        Column("latency_early_stopping_ms", "MLPerf estimate, ms"),
        Column("samples_per_s", "items/s"),
        Column("tokens_per_s", "tokens/s"),
        Column("padding_share", "padding, %", 0.01),
        *(Column(name, f"{name}, %", 0.01) for name in ("accuracy", "top5_accuracy", "f1", "exact_match", "agreement")),
        Column("setup_seconds", "set-up, s"),
    ),
    sweep_axes=["batch_size"],
    swept=[Column("samples_per_s", "items a second")],
    race=Race.PER_ITEM,
)
