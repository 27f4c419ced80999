"""The settings that came with language models, and the specs in which they make no sense."""

from collections.abc import Iterator

from benchlib.core.contracts import Needs
from benchlib.core.options import FLAG, Option, choice, whole
from benchlib.core.settings import Settings
from benchlib.ml import origin
from benchlib.ml.catalog import builtin_model
from benchlib.ml.models.huggingface import HuggingFace

USUAL_BATCH_SIZE = 8
OPTIONS = {
    "sequence_length": Option(whole(2, 2**24), "The tokens in a sample of a language model."),
    "attention": Option(
        choice("eager", "sdpa", "flash_attention_2"), "How a transformers model attends. Default: as it chooses."
    ),
    "activation_checkpointing": Option(FLAG, "Whether the backward pass computes activations again.", False),
    "micro_batches": Option(whole(1, 2**20), "Accumulate the gradients of so many equal parts of a batch.", 1),
}
ALIASES = {
    "seq_len": "sequence_length",
    "attn_implementation": "attention",
    "gradient_checkpointing": "activation_checkpointing",
}
# Elsewhere these multiply the batch, so they are no aliases.
HINTS = dict.fromkeys(("accumulation", "gradient_accumulation", "gradient_accumulation_steps"), "micro_batches")
HINTS |= dict.fromkeys(("max_length", "context_length", "block_size", "tokens"), "sequence_length")
HINTS |= {"checkpointing": "activation_checkpointing"}


def is_hub_language_model(settings: Settings) -> bool:
    return bool(settings["sequence_length"]) and isinstance(builtin_model(settings), HuggingFace)


def problems(settings: Settings) -> Iterator[tuple[str, str]]:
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
    if origin.builtin_dataset(settings):
        yield "dataset", "a language model takes random tokens, or your own dataset of dicts; remove `dataset`"


def add_needs(needs: Needs, settings: Settings) -> None:
    needs.libraries += ["flash-attn"] if settings["attention"] == "flash_attention_2" else []
    if is_hub_language_model(settings):
        needs.preload += ["benchlib.ml.models._language", "transformers.modeling_utils"]
