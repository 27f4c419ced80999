"""Runs as MLPerf logs. LoadGen has written those of inference itself."""

import json
import math
from collections.abc import Iterator
from datetime import datetime
from typing import Any

from benchlib.core.devices import rounding_of
from benchlib.core.settings import Settings
from benchlib.core.tasks import REACHED
from benchlib.core.traits import Race
from benchlib.exchange.runs import Run

_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bfloat16"}
# Seconds into the run, key, value and metadata.
_Event = tuple[float, str, Any, dict[str, Any]]


def files_of(run: Run, author: str) -> dict[str, str]:
    repeat = run.record.repeat
    if run.race == Race.PER_ITEM:
        return {f"{run.name}/run_{repeat}/{name}": text for name, text in run.series.get("loadgen", {}).items()}
    began = datetime.fromisoformat(run.record.started).timestamp()
    start = run.series.get("run_started", began)  # a run that was killed has left no series
    events = [*_opening(run, author, began - start), *_training_events(run)]
    return {f"{run.name}/result_{repeat - 1}.txt": "".join(_line(start, *event) for event in events)}


def _line(start: float, seconds: float, key: str, value: Any, metadata: dict[str, Any]) -> str:
    kind = {"start": "INTERVAL_START", "stop": "INTERVAL_END"}.get(key.rpartition("_")[2], "POINT_IN_TIME")
    event = {"namespace": "", "time_ms": round(1000 * start) + round(1000 * seconds), "event_type": kind, "key": key}
    return (
        f":::MLLOG {json.dumps(event | {'value': value, 'metadata': {'file': 'benchlib', 'lineno': 0} | metadata})}\n"
    )


def _opening(run: Run, author: str, began: float) -> Iterator[_Event]:
    settings, size = run.settings, run.record.observed.get("batch_size", run.settings["batch_size"])
    facts = {
        "submission_benchmark": run.task,
        "submission_org": author,
        "submission_division": "open",
        "submission_status": "research",
        "submission_platform": run.hardware,
        "config_filename": run.name,
        "cache_clear": False,
        "seed": run.record.seed,
        "global_batch_size": size and size * (settings["ranks"] or 1),
        "micro_batch_size": size,
        "gradient_accumulation_steps": 1,
        "opt_name": settings["optimizer"],
        "opt_base_learning_rate": settings["learning_rate"],
        "train_samples": run.series.get("training_samples"),
        "eval_samples": run.record.metrics.get("held_out_samples"),
        **{f"lowest_numerical_precision_in_{part}": _precision(run.record.settings) for part in ("linear", "attn")},
        "lowest_numerical_precision_in_comm": "fp32",
        **{f"{way}_parallelism": 1 for way in ("tensor", "pipeline", "context", "expert")},
    }
    yield from ((began, key, value, {}) for key, value in facts.items())
    yield began, "init_start", None, {}
    yield 0, "init_stop", None, {}
    yield 0, "run_start", None, {}


def _precision(settings: Settings) -> str:
    """A CPU has no TF32."""
    return _PRECISIONS[settings["precision"]] if rounding_of(settings) == settings["precision"] else "tf32"


def _training_events(run: Run) -> Iterator[_Event]:
    """A block is the training between two evaluations."""
    last = {"epoch": 0, "samples": 0, "seconds": 0, "training_seconds": 0}
    for point in run.series.get("curve", []):
        block = {"first_epoch_num": math.floor(last["epoch"]) + 1}
        paused = last["seconds"] + point["training_seconds"] - last["training_seconds"]
        place = {"epoch_num": point["epoch"], "samples_count": point["samples"]}
        extent = {"epoch_count": point["epoch"] - last["epoch"], "samples_count": last["samples"]}
        yield last["seconds"], "block_start", None, block | extent
        yield paused, "block_stop", None, block | {"samples_count": point["samples"]}
        yield paused, "eval_start", None, place
        yield point["seconds"], "eval_accuracy", point["scores"][run.settings["quality_metric"]], place
        yield point["seconds"], "eval_stop", None, place
        last = point
    status = "success" if run.record.metrics.get(REACHED) else "aborted"
    yield last["seconds"], "run_stop", None, {"status": status, "samples_count": last["samples"]}
