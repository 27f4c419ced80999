"""A spec's finished trials as DAWNBench entries and as MLPerf logs."""

import json
import math
import re
from collections.abc import Iterator
from dataclasses import dataclass
from datetime import datetime
from decimal import Decimal
from typing import Any

from benchlib.core.devices import rounding_of
from benchlib.core.settings import Settings, caption
from benchlib.core.tasks import REACHED
from benchlib.core.traits import Race
from benchlib.kinds import traits_of
from benchlib.results.dawnbench import COLUMNS, task_name
from benchlib.results.measured import hardware_of
from benchlib.results.reading import load_measured
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record, read_series

_LONGEST_NAME = 120

_PRECISIONS = {"float32": "fp32", "float16": "fp16", "bfloat16": "bfloat16"}
# Seconds into the run, key, value and metadata.
_Event = tuple[float, str, Any, dict[str, Any]]


@dataclass
class Run:
    # Its configuration's, fit for a file.
    name: str
    task: str
    settings: Settings
    record: Record
    series: dict[str, Any]

    @property
    def race(self) -> Race | None:
        return traits_of(self.record.kind).race

    @property
    def hardware(self) -> str:
        return hardware_of(self.record)


def finished_runs(order: TableOrder, store: Store) -> Iterator[Run]:
    """Those that missed the target count too: without them, the others would look typical."""
    configurations, (_, stored) = order.configurations, load_measured(order, store)
    names = [re.sub(r"[^\w.=-]+", "_", f"{order.name} {caption(subject.labels)}") for subject in configurations]
    for name, subject in zip(names, configurations, strict=True):
        unique = name[:_LONGEST_NAME].rstrip("_")
        unique += f"_{subject.key}" if names.count(name) > 1 or name[_LONGEST_NAME:] else ""
        records, price = [stored[record] for record in subject.records], subject.settings.get("price_per_hour")
        settings = records[0].settings | {"price_per_hour": None if price is None else float(price)}
        task = task_name(settings, max(record.metrics.get("held_out_samples", 0) for record in records))
        for record in (record for record in records if record.status == "ok" or record.at_least):
            yield Run(unique + "_smoke" * order.smoke, task, settings, record, read_series(store, record))


def dawnbench_files(run: Run, author: str) -> dict[str, str]:
    record, settings = run.record, run.settings
    stem = f"{run.task}/{run.race}/{run.name}_run{record.repeat}"
    # DAWNBench's own tasks have fixed targets. Any other has to travel with the entry.
    ours = {"qualityMetric": settings["quality_metric"], "target": settings["quality"], "status": record.status}
    entry = {
        "version": "v1.0",
        "author": author,
        "authorEmail": "",
        "framework": f"PyTorch {record.versions['torch']}",
        "model": settings.get("model.repository") or settings.get("model.architecture") or settings["model"],
        "hardware": run.hardware,
        "timestamp": record.finished[:10],
        "misc": {"benchlib": ours, "seed": record.seed, "batchSize": settings["batch_size"]},
    }
    if run.race == Race.PER_ITEM:
        # Its latency is no mean of single items, so it belongs on another leaderboard.
        ours |= {} if settings["scenario"] == "sequential" else {"scenario": settings["scenario"]}
        entry["misc"]["runtime"] = settings["runtime"]
        return {f"{stem}.json": _json(entry | _inference_figures(record.metrics))}
    price = {} if settings["price_per_hour"] is None else {"costPerHour": settings["price_per_hour"]}
    # The curve of a run that failed its checks may cross the target, and would be read as a result.
    curve = run.series["curve"] if record.status == "ok" else []
    return {f"{stem}.json": _json(entry | price), f"{stem}.tsv": _log(curve, settings["quality_metric"])}


def _json(entry: dict[str, Any]) -> str:
    return json.dumps(entry, indent=4) + "\n"


def _qualities(scores: dict[str, float]) -> dict[str, Decimal]:
    """In decimal, so that a score that is exactly on the target stays there."""
    return {column: Decimal(repr(scores[name])) * scale for name, (column, scale) in COLUMNS.items() if name in scores}


def _inference_figures(metrics: dict[str, float]) -> dict[str, float]:
    cost = {"cost": metrics["cost_per_10k_items"] / 10_000} if "cost_per_10k_items" in metrics else {}
    return (
        {"latency": metrics["latency_ms"]} | cost | {name: float(score) for name, score in _qualities(metrics).items()}
    )


def _log(curve: list[dict[str, Any]], metric: str) -> str:
    header = ["epoch", "hours", *_qualities(curve[0]["scores"] if curve else {metric: 0})]
    rows = ([f"{point['epoch']:g}", point["seconds"] / 3600, *_qualities(point["scores"]).values()] for point in curve)
    return "\n".join(["\t".join(header), *("\t".join(map(str, row)) for row in rows), ""])


def mllog_files(run: Run, author: str) -> dict[str, str]:
    """For inference, LoadGen has written the logs itself."""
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
