"""The settings that a step and a kernel share."""

from dataclasses import replace

from benchlib.core.options import GPU_OPTIONS, NOT_NEGATIVE, POSITIVE, PRECISION, Option

SHARED = {
    "precision": Option(PRECISION, "Of the arithmetic.", "float32"),
    "min_seconds": Option(NOT_NEGATIVE, "Time it for at least this long.", 1),
    "memory_limit_gb": Option(
        POSITIVE, "Of the host's memory; beyond it a trial is `oom`. Default: 90% of what is free."
    ),
    **GPU_OPTIONS,
    # Here the shapes are fixed, so all trying is over after the warm-up.
    "cudnn_benchmark": replace(GPU_OPTIONS["cudnn_benchmark"], default=True),
}
ALIASES = {"dtype": "precision", "processes": "ranks"}
HINTS = {
    **dict.fromkeys(("num_processes", "world_size", "gpus"), "ranks"),
    **dict.fromkeys(("memory", "memory_limit", "max_memory"), "memory_limit_gb"),
    "device": "target",
}
