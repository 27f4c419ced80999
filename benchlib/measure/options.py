"""The settings that kinds which time calls share."""

from dataclasses import replace

from benchlib.core.contracts import Needs
from benchlib.core.options import GPU_OPTIONS, NOT_NEGATIVE, POSITIVE, PRECISION, TURNS, Option
from benchlib.core.settings import Settings

SHARED = {
    "precision": Option(PRECISION, "Of the arithmetic.", "float32"),
    "min_seconds": Option(NOT_NEGATIVE, "Time it for at least this long.", 1),
    "memory_limit_gb": Option(
        POSITIVE, "Of the host's memory; beyond it a trial is `oom`. Default: 90% of what is free."
    ),
    "turns": TURNS,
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


def offer_turns(needs: Needs, settings: Settings, obstacle: str | None = None) -> None:
    """A GPU's sensors are slower than a turn, so there a spec has to ask."""
    needs.asks_for_turns = settings["turns"] is True
    is_wanted = needs.asks_for_turns or (settings["turns"] is None and settings["target"] == "cpu")
    needs.why_whole = obstacle if is_wanted else "not all rivals have `turns: true`"
