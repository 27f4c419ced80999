from benchlib.core.traits import DATA, Column, Race, Traits

_LEARNING = ("optimizer", "learning_rate", "schedule", "precision", "compile")
TRAITS = Traits(
    unit="seconds to quality",
    quantity="time to quality",
    work=DATA,
    methods=("loader", "workers", "threads", "batch_size", "ranks", "nodes", *_LEARNING),
    terminal_columns=(Column("mlperf_score_seconds", "MLPerf"), Column("cost", "cost")),
    columns=(
        Column("training_seconds_to_quality", "without evaluation, s"),
        Column("epochs_to_quality", "epochs"),
        Column("samples_to_quality", "samples"),
        Column("samples_per_s", "samples/s"),
        Column("first_step_seconds", "first step, s"),
    ),
    tables=("curves", "speedups", "scaling"),
    race=Race.TO_QUALITY,
)
