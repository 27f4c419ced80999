"""kind: inference. How long a model takes to answer, and how well it answers."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import ClassVar

from benchlib.components import registry
from benchlib.components.plugins import add_component
from benchlib.core.contracts import Metric, Needs
from benchlib.core.options import (
    GPU_OPTIONS,
    HIGHEST,
    NOT_NEGATIVE,
    POSITIVE,
    RATE,
    TEXT,
    TURNS,
    WORKER_OPTIONS,
    Option,
    choice,
    whole,
)
from benchlib.core.settings import Settings, options_of, revived
from benchlib.measure.options import offer_turns
from benchlib.ml import catalog, origin, s3
from benchlib.ml.datasets.text import AS_SENTENCES, Text
from benchlib.ml.frameworks._compile_modes import COMPILE_MODE
from benchlib.ml.learning import settings as shared
from benchlib.ml.learning.settings import HINTS, RECIPE, SHARED, TRAINING
from benchlib.ml.modalities import AGREEMENT, USUAL_AGREEMENT
from benchlib.ml.origin import MlKind

_SCENARIOS = ("sequential", "SingleStream", "MultiStream", "Server", "Offline")
_QUERY_SIZES = {"SingleStream": 1, "MultiStream": 8}
_BATCH_SIZES = _QUERY_SIZES | {"Offline": 64}
_RECIPE = {
    "type": "object",
    "properties": {name: option.schema for name, option in RECIPE.items()}
    | {"optimizer": choice(*registry.builtin("optimizers"))},
    "required": ["epochs"],
    "additionalProperties": False,
}
_SLO = {
    "type": "object",
    "properties": {"latency_ms": POSITIVE},
    "required": ["latency_ms"],
    "additionalProperties": False,
}


class Inference(MlKind):
    summary = "Latency, throughput and cost of a model's answers, with their quality."
    headline = Metric("latency_ms", "lower")
    billed = "cost_per_10k_items", "seconds_per_10k_items"
    keeps_files = True
    hints: ClassVar = HINTS | {
        "qps": "rate",
        "variant": "runtime",
        "backend": "runtime",
        "compile": "runtime: compiled",
    }
    aliases: ClassVar = {"dataset.data_dir": "data_dir"}
    options: ClassVar = {
        **SHARED,
        "dataset": replace(SHARED["dataset"], required=True),
        "training": Option(_RECIPE, f"Train the model first, off the clock, with {', '.join(RECIPE)}."),
        "runtime": Option(TEXT, "What runs the model, or your own as file.py:name.", "eager", family="runtimes"),
        "compile_mode": COMPILE_MODE,
        "batch_size": Option(whole(1), "Items in a call. Default: 1; 8 for MultiStream, 64 for Offline."),
        "scenario": Option(choice(*_SCENARIOS), "A plain loop, or one of MLPerf's through LoadGen.", "sequential"),
        "rate": Option(RATE, "For Server: queries a second, arriving at random, or `highest` to search within `slo`."),
        "slo": Option(_SLO, "For Server: the bound on the 99th percentile, as in {latency_ms: 50}."),
        "queries": Option(whole(1), "The fewest for LoadGen. Default: as many as the scenario's percentile needs."),
        "min_seconds": Option(NOT_NEGATIVE, "Go on for at least this long.", 1),
        "turns": TURNS,
        **GPU_OPTIONS,
        **WORKER_OPTIONS,
    }

    def headline_of(self, configurations: Sequence[Settings]) -> Metric:
        searches = all(settings["scenario"] == "Server" and settings["rate"] == HIGHEST for settings in configurations)
        return Metric("highest_rate", "higher") if searches else self.headline

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        if isinstance(origin.builtin_dataset(settings), Text):
            length = settings["dataset.sequence_length"] if "dataset.sequence_length" in written else None
            settings = settings | {f"dataset.{AS_SENTENCES}": True, "dataset.sequence_length": length}
        settings = shared.with_quality_metric(settings)
        if settings["quality_metric"] == AGREEMENT:
            settings["quality"] = settings["quality"] or USUAL_AGREEMENT
        settings["batch_size"] = settings["batch_size"] or _BATCH_SIZES.get(settings["scenario"], 1)
        if settings["training"]:
            return shared.with_held_out(settings, written, folder)
        return shared.with_class_names(shared.held_out_split(settings, "dataset", written, folder), folder)

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        # Any data has an agreement, and that needs no labels.
        by_labels = {"quality_metric": None, "quality": None} if settings["quality_metric"] == AGREEMENT else {}
        yield from shared.problems(shared.with_quality_metric(settings | by_labels), folder)
        if settings["training"] and settings.get(f"dataset.{AS_SENTENCES}"):
            yield "training", "text has no labels to learn from; remove `training`"
        for name in () if settings["training"] else ("validation", "holdout", "validation_samples"):
            if settings[name]:
                yield name, f"without `training`, all of `dataset` is evaluated; remove `{name}`, or use dataset.limit"
        if settings["scenario"] == "Server" and not settings["rate"]:
            yield "scenario", "the Server scenario needs a load; add `rate`, in queries a second"
        if settings["rate"] == HIGHEST and not settings["slo"]:
            yield "rate", "the search needs a bound; add `slo: {latency_ms: 50}`, for the 99th percentile"
        if s3.is_url(settings["data_dir"]):
            yield "data_dir", "inference does not time reading, so S3 would change nothing; name a folder"
        if settings["model"] == "emulated" and (settings["quality"] or settings["training"]):
            yield "model", "an emulated model gives no answers; remove `quality` and `training`"
        tolerance = revived(settings.get("runtime.tolerance"))
        # Outputs of all zeros differ by 1, and must never pass.
        if tolerance is not None and not (isinstance(tolerance, float) and 0 < tolerance <= 0.5):
            yield "runtime.tolerance", "runtime.tolerance is a share above 0 and up to 0.5; write 0.02 for 2%"

    def needs(self, settings: Settings, folder: Path) -> Needs:
        needs = shared.needs(as_training(settings), __name__, self.trial)
        # It takes seconds, and rivals share a fork server.
        needs.preload += ["transformers.modeling_utils"] if settings["model"] == "huggingface" else []
        runtime, scenario = settings["runtime"], settings["scenario"]
        add_component(needs, "runtimes", runtime, options_of(settings, "runtime"))
        needs.libraries += [] if scenario == "sequential" else ["mlcommons-loadgen"]
        if runtime in registry.builtin("runtimes"):
            needs.unsupported = _beyond_runtime(settings) or needs.unsupported
        if scenario in _QUERY_SIZES and settings["batch_size"] > _QUERY_SIZES[scenario]:
            needs.unsupported = f"a query of {scenario} is a batch of {_QUERY_SIZES[scenario]} at most"
        offer_turns(needs, settings, None if scenario == "sequential" else "LoadGen goes by its own clock")
        return needs


def _beyond_runtime(settings: Settings) -> str | None:
    runtime = catalog.runtime(name := settings["runtime"])
    if runtime.only_float32_on_cpu and (settings["precision"], settings["target"]) != ("float32", "cpu"):
        return f"the {name} runtime takes a float32 model, on the CPU"
    if not runtime.uses_torch and settings["precision"] != "float32":
        return f"the {name} runtime takes a float32 model"
    if not runtime.uses_torch and settings["memory_format"] == "channels_last":
        return f"the {name} runtime chooses its own memory format"
    return None


def as_training(settings: Settings) -> Settings:
    """The settings of the run that `training` asks for: all of its epochs, in float32."""
    defaults = {name: option.default for name, option in TRAINING.items()} | {"schedule": "one-cycle"}
    recipe: Settings = defaults | (settings["training"] or {}) | {"precision": "float32", "quality": None}
    recipe["memory_format"] = None  # rivals that differ in it are to get the same weights
    for setting, family in (("optimizer", "optimizers"), ("loader", "loaders")):
        options = registry.component(family, recipe[setting]).options
        recipe |= {f"{setting}.{name}": option.default for name, option in options.items()}
    return shared.with_learning_rate(settings | recipe)


COMPONENT = Inference()
