"""kind: step. Seconds per mini-batch, and where they go."""

from collections.abc import Iterator
from pathlib import Path
from typing import ClassVar

from benchlib.components import registry
from benchlib.components.plugins import add_component, function_problems
from benchlib.core.contracts import DYNAMO, Metric, Needs
from benchlib.core.devices import NODES, node_problems, with_ranks
from benchlib.core.options import FLAG, MEMORY_FORMAT, POSITIVE, SHAPE, TEXT, WORKER_OPTIONS, Option, choice, whole
from benchlib.core.settings import Settings, options_of
from benchlib.measure.errors import ERROR_FACTOR
from benchlib.measure.options import ALIASES, HINTS, SHARED, offer_turns
from benchlib.ml import catalog, origin, s3
from benchlib.ml.catalog import builtin_model
from benchlib.ml.contracts.loading import Model
from benchlib.ml.frameworks._compile_modes import COMPILE_MODE, uses_graphs
from benchlib.ml.frameworks.pytorch import is_sharded
from benchlib.ml.loading.settings import has_tokens
from benchlib.ml.models._bases import Described, Workload
from benchlib.ml.models.huggingface import HuggingFace
from benchlib.ml.origin import MlKind

_FRAMEWORK = choice(
    *registry.builtin("frameworks"),
    **dict.fromkeys(("torch", "eager", "pytorcheager", "torcheager"), "pytorch"),
    **dict.fromkeys(("compiled", "torchcompiled", "torchcompile", "torch.compile"), "pytorch-compiled"),
    tf="tensorflow",
)
_SGD_LEARNING_RATE = 0.01
_LANGUAGE_BATCH_SIZE = 8
# A step takes turns over a few batches, so only so many blocks of a corpus are converted.
_BLOCKS = 4096
# The check that a random step leaves out.
DROPOUT = "dropout"


class Step(MlKind):
    summary = "Seconds per mini-batch of a model in a framework, on work that is checked to be equal."
    headline = Metric("seconds_per_batch", "lower")
    aliases: ClassVar = ALIASES | {
        "dataset.data_dir": "data_dir",
        "lr": "learning_rate",
        "seq_len": "sequence_length",
        "attn_implementation": "attention",
        "gradient_checkpointing": "activation_checkpointing",
    }
    hints: ClassVar = HINTS | {
        # Elsewhere these multiply the batch, so they are no aliases.
        **dict.fromkeys(("accumulation", "gradient_accumulation", "gradient_accumulation_steps"), "micro_batches"),
        **dict.fromkeys(("max_length", "context_length", "block_size", "tokens"), "sequence_length"),
        "checkpointing": "activation_checkpointing",
        "compile": "framework: pytorch-compiled",
        "network": "model",
        "loss": "step",
    }
    options: ClassVar = {
        "model": Option(TEXT, "A built-in model, or your own as file.py:name.", required=True, family="models"),
        "framework": Option(_FRAMEWORK, "What runs it.", "pytorch"),
        "mode": Option(
            choice("train", "forward", inference="forward"), "With or without backward and update.", "train"
        ),
        "batch_size": Option(whole(1, 2**31), "On each rank, or with strong scaling on all. Default: by model."),
        "ranks": Option(whole(1, 256), "Processes that share their gradients.", 1),
        "nodes": NODES,
        "parallel": Option(choice("ddp", "fsdp", fsdp2="fsdp"), "Whether ranks copy the model, or shard it.", "ddp"),
        "scaling": Option(choice("weak", "strong"), "Whether more ranks add samples, or divide them.", "weak"),
        "dataset": Option(TEXT, "Real data to take the batches from. Default: synthetic data.", family="datasets"),
        "data_dir": Option(TEXT, "A folder for converted data. Default: results/data.", is_path=True),
        "image_size": Option(whole(1, 8192), "Side of the images. Default: the model's own."),
        "input_shape": Option(SHAPE, "Or the whole shape of a sample, such as [3, 224, 224]."),
        "classes": Option(whole(2, 2**24), "The model's outputs. Default: its own."),
        "sequence_length": Option(whole(2, 2**24), "The tokens in a sample of a language model."),
        "attention": Option(
            choice("eager", "sdpa", "flash_attention_2"), "How a transformers model attends. Default: as it chooses."
        ),
        "activation_checkpointing": Option(FLAG, "Whether the backward pass computes activations again.", False),
        "micro_batches": Option(whole(1, 2**20), "Accumulate the gradients of so many equal parts of a batch.", 1),
        "step": Option(TEXT, "Your own loss, as file.py:name."),
        "optimizer": Option(TEXT, "A built-in optimizer, or your own as file.py:name.", "sgd", family="optimizers"),
        "learning_rate": Option(
            POSITIVE, "Of the checked steps. Default: 0.01 for sgd, 0.001 for the other built-in ones."
        ),
        "steps": Option(whole(1), "Time at least this many.", 3),
        "profile": Option(FLAG, "Profile an extra, untimed pass.", False),
        "memory_format": MEMORY_FORMAT,
        "compile_mode": COMPILE_MODE,
        "error_factor": Option(POSITIVE, "The error allowed, as a multiple of the reference's own.", ERROR_FACTOR),
        **SHARED,
        **WORKER_OPTIONS,
    }

    def complete(self, settings: Settings, written: set[str], folder: Path) -> Settings:
        model = builtin_model(settings) or Model
        if has_tokens(settings):
            own = settings["dataset.sequence_length"] if "dataset.sequence_length" in written else None
            length = settings["sequence_length"] or own
            settings = settings | {"sequence_length": length, "dataset.sequence_length": own or length or 2}
            settings["dataset.limit"] = settings["dataset.limit"] or _BLOCKS
        usual = _LANGUAGE_BATCH_SIZE if settings["sequence_length"] else model.usual_batch_size
        settings = with_ranks(settings, written) | {"batch_size": settings["batch_size"] or usual}
        if (name := settings["optimizer"]) not in registry.builtin("optimizers"):
            return settings
        default = _SGD_LEARNING_RATE if name == "sgd" else catalog.optimizer(name).learning_rate
        return settings | {"learning_rate": settings["learning_rate"] or default}

    def review(self, settings: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        yield from function_problems("step", settings, folder)
        yield from _model_problems(settings)
        yield from node_problems(settings)
        yield from _language_problems(settings)
        if settings["scaling"] == "strong" and settings["batch_size"] % settings["ranks"]:
            yield (
                "batch_size",
                f"{settings['ranks']} ranks cannot share {settings['batch_size']} samples; make it a multiple",
            )
        if settings["parallel"] == "fsdp" and settings["mode"] == "forward":
            yield "parallel", "with `mode: forward` each rank works alone; remove `parallel`"
        if settings["image_size"] and settings["input_shape"]:
            yield "image_size", "`image_size` and `input_shape` each give the shape; keep one"
        if not origin.modality(settings).step_inputs:
            yield "dataset", "a step takes images with classes, or text; name such a dataset, or remove it"
        if has_tokens(settings) and not settings["sequence_length"]:
            yield "dataset", "tokens are for a language model; add its `sequence_length`, such as 128"
        if s3.is_url(settings["data_dir"]):
            yield "data_dir", "a step does not time reading, so S3 would change nothing; name a folder"

    def needs(self, settings: Settings, folder: Path) -> Needs:
        framework = catalog.framework(name := settings["framework"])
        needs = Needs(libraries=["torch", "numpy"], variables=dict(framework.variables))
        needs.extra, needs.format = name, "files" if settings["dataset"] else None
        needs.libraries += ["pillow"] if settings["dataset"] else []
        needs.plugins += filter(None, [settings["step"]])
        if framework.is_torch:
            needs.preload = ["torch", DYNAMO, f"{__name__}.rank", f"{__name__}.reference"]
        for setting in ("framework", "model", "optimizer"):
            add_component(needs, f"{setting}s", settings[setting], options_of(settings, setting))
        for path in (settings.get("model.repository"), settings.get("model.config")):  # a folder or a file, maybe
            needs.watched |= {path: True} if isinstance(path, str) else {}
        if framework.is_torch and settings["attention"] == "flash_attention_2":
            needs.libraries.append("flash-attn")
        if framework.is_torch and is_hub_language_model(settings):
            needs.preload += ["benchlib.ml.models._language", "transformers.modeling_utils"]
        needs.unsupported = (
            _beyond_torch(settings, framework.compiles) if framework.is_torch else _beyond_ports(settings)
        )
        offer_turns(needs, settings)
        return needs


def is_hub_language_model(settings: Settings) -> bool:
    return bool(settings["sequence_length"]) and isinstance(builtin_model(settings), HuggingFace)


def _language_problems(settings: Settings) -> Iterator[tuple[str, str]]:
    model = builtin_model(settings)
    if model and not isinstance(model, HuggingFace):
        for name in filter(settings.get, ("sequence_length", "attention", "activation_checkpointing")):
            yield name, f"{settings['model']} has no `{name}`; remove it, or name a huggingface model or your own"
    elif settings["sequence_length"]:
        yield from _input_problems(settings, is_own=not model)
    elif model and settings["model.config"] is not None:
        yield "model", "`model.config` makes a language model; add `sequence_length`, such as 128"
    if settings["mode"] == "forward" and settings["activation_checkpointing"]:
        yield "activation_checkpointing", "`mode: forward` keeps no activations; remove `activation_checkpointing`"
    if (parts := settings["micro_batches"]) > 1:
        samples = settings["batch_size"] // (settings["ranks"] if settings["scaling"] == "strong" else 1)
        if settings["mode"] == "forward":
            yield "micro_batches", "`mode: forward` has no gradients to accumulate; remove `micro_batches`"
        elif samples % parts:
            yield "micro_batches", f"a rank's {samples} samples make no {parts} equal parts; change `batch_size`"


def _input_problems(settings: Settings, is_own: bool) -> Iterator[tuple[str, str]]:
    for name in filter(settings.get, ("image_size", "input_shape")):
        yield name, f"`sequence_length` and `{name}` each give the shape; keep one"
    if settings["classes"] and not is_own:
        yield "classes", "a language model's outputs are its vocabulary; set `vocab_size` in `model.config`"
    if has_tokens(settings):
        if settings["sequence_length"] != settings["dataset.sequence_length"]:
            yield "sequence_length", "`sequence_length` is set for the dataset too; keep one"
    elif origin.builtin_dataset(settings):
        yield "dataset", "a language model takes random tokens, `tokens`, `text` or your own dicts; change `dataset`"


def _model_problems(settings: Settings) -> Iterator[tuple[str, str]]:
    name, model = settings["model"], builtin_model(settings)
    if name in ("none", "emulated"):
        yield "model", f"`{name}` has no step to time; name a real model, such as alexnet-r"
    elif not (model or any(settings[key] for key in ("dataset", "image_size", "input_shape", "sequence_length"))):
        fix = "add `input_shape`, such as [3, 224, 224], or a `dataset`, or for tokens a `sequence_length`"
        yield "model", f"your model needs inputs; {fix}"
    for setting in ("dataset", "image_size", "input_shape", "classes", "step") if isinstance(model, Workload) else ():
        if settings[setting]:
            yield setting, f"{name} brings its own batches and loss; remove `{setting}`"


def _beyond_torch(settings: Settings, compiles: bool) -> str | None:
    if settings["attention"] == "flash_attention_2" and (
        settings["target"] == "cpu" or settings["precision"] == "float32"
    ):
        return "flash_attention_2 needs a GPU, and `precision: bfloat16` or float16"
    if is_sharded(settings) and settings["memory_format"] == "channels_last":
        return "FSDP shards only contiguous weights; remove `memory_format`"
    if is_sharded(settings) and compiles and uses_graphs(settings):
        return "FSDP moves the weights in every step, which a captured graph cannot follow; change `compile_mode`"
    if settings["micro_batches"] > 1 and compiles and uses_graphs(settings):
        return "a captured graph would overwrite the gradients that `micro_batches` adds up; change `compile_mode`"
    return None


def _beyond_ports(settings: Settings) -> str | None:
    limits = {
        f"{settings['model']} is a torch module": not isinstance(builtin_model(settings), Described),
        f"{settings['step']} is torch code": settings["step"],
        f"benchlib has ported no {settings['optimizer']}": settings["optimizer"] != "sgd",
        "`optimizer.fused` is torch's": settings.get("optimizer.fused"),
        "benchlib shares gradients only through torch": settings["ranks"] > 1,
        "benchlib accumulates gradients only in torch": settings["micro_batches"] > 1,
        "the other frameworks keep channels last": settings["memory_format"] == "contiguous",
    }
    return next(
        (f"{why}, so this runs in pytorch and not in {settings['framework']}" for why in limits if limits[why]), None
    )


COMPONENT = Step()
