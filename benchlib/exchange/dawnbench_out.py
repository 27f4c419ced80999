"""Runs as DAWNBench entries."""

import json
from decimal import Decimal
from typing import Any

from benchlib.core.traits import Race
from benchlib.exchange.runs import Run
from benchlib.results.dawnbench import COLUMNS


def files_of(run: Run, author: str) -> dict[str, str]:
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
