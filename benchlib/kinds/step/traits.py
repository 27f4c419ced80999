from benchlib.core.profiles import Profiler
from benchlib.core.traits import DATA, Column, Traits

TRAITS = Traits(
    profiler=Profiler.OPERATORS,
    timed=("seconds_per_batch",),
    unit="seconds per batch",
    quantity="time",
    rank_work="forward pass",
    work=(*DATA, "model", "batch_size", "mode", "input_shape", "sequence_length", "ranks", "nodes", "scaling"),
    sizes=("model", "batch_size", "image_size", "input_shape", "sequence_length", "mode"),
    methods=("framework", "threads", "attention", "activation_checkpointing", "micro_batches", "parallel"),
    terminal_columns=(
        Column("samples_per_s", "samples/s"),
        Column("tokens_per_s", "tokens/s"),
        Column("tflops", "TFLOP/s"),
        Column("cpu_cores", "cores busy"),
    ),
    columns=(
        Column("samples_per_s", "samples/s"),
        Column("tokens_per_s", "tokens/s"),
        Column("compile_seconds", "compiling, s"),
        Column("parameters", "parameters, M", 1e6),
        Column("macs", "multiply-adds, M", 1e6),
        Column("tflops", "GFLOP/s", 1e-3),
        Column("utilisation", "of the peak, %", 0.01),
        Column("cpu_cores", "cores busy"),
        Column("peak_memory_bytes", "memory, MB", 1e6),
        Column("published_accuracy", "published accuracy, %", 0.01),
    ),
    sweep_axes=("batch_size", "sequence_length", "threads", "ranks"),
    swept=(
        Column("samples_per_s", "samples a second"),
        Column("tokens_per_s", "tokens a second"),
        Column("cpu_cores", "cores busy"),
        Column("peak_memory_bytes", "MB of peak memory", 1e6),
    ),
    charts=("phases", "memory", "utilisation", "accuracy"),
    tables=("profiles", "scaling predictions", "scaling"),
)
