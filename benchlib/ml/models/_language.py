"""Language models and image classifiers, through transformers."""

import os
from pathlib import Path
from typing import Any

import torch
import transformers
from huggingface_hub.errors import StrictDataclassError
from PIL import Image
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM
from transformers.models.auto import modeling_auto as known

from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.settings import Settings
from benchlib.core.text import did_you_mean
from benchlib.ml.contracts.loading import ImageTransform
from benchlib.ml.models.huggingface import plain_values, written_config

_CAUSAL, _MASKED = known.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, known.MODEL_FOR_MASKED_LM_MAPPING_NAMES
# The first two give each channel's scale and shift, and the last the channels' order.
_COLOURS = ((0, 0, 0), (255, 255, 255), (51, 102, 204))
_SIDE = 224


def fetched(loader: Any, options: Settings, **more: Any) -> Any:
    name = os.path.expanduser(options["repository"])
    try:
        return loader.from_pretrained(name, revision=options["revision"], trust_remote_code=False, **more)
    except (OSError, ValueError, RecursionError) as error:
        raise Failure(f"cannot load {name}: {str(error).splitlines()[0]}; check `model.repository`") from None


def is_language_model(config: Any) -> bool:
    """And no image classifier besides, as Perceiver is."""
    takes_text = config.model_type in {*_CAUSAL, *_MASKED, *known.MODEL_FOR_SEQ_TO_SEQ_CAUSAL_LM_MAPPING_NAMES}
    return takes_text and config.model_type not in known.MODEL_FOR_IMAGE_CLASSIFICATION_MAPPING_NAMES


def is_masked(config: Any) -> bool:
    """BERT and its kin have a causal head too, which sees the future unless the config makes them decoders."""
    return config.model_type in _MASKED and not getattr(config, "is_decoder", False)


def language_model(options: Settings, folder: Path, length: int, attention: str | None, is_plain: bool) -> Any:
    """In float32, with its head. `is_plain` computes a mixture's experts one by one, so that torch can count them."""
    transformers.logging.disable_progress_bar()  # type: ignore[no-untyped-call]
    try:
        config = _config(options, folder)
    except StrictDataclassError as error:
        raise Failure(f"transformers refuses the config: {error.__cause__ or error}") from None
    _verify_fit(config, length)
    config.get_text_config().use_cache = False  # a step generates nothing, so it would fill the cache in vain
    loader: Any = AutoModelForMaskedLM if is_masked(config) else AutoModelForCausalLM
    how = {"dtype": "float32", "attn_implementation": attention}
    how |= {"experts_implementation": "eager"} if is_plain else {}
    try:
        if options["config"] is None:
            model = fetched(loader, options, config=config, **how)
        else:
            model = loader.from_config(config, trust_remote_code=False, **how)
    except (Failure, ValueError, ImportError) as error:
        cause = error.__context__ if isinstance(error, Failure) else error
        if attention and "attn_implementation" in str(cause):
            raise Unsupported(f"transformers has no `attention: {attention}` for {config.model_type}") from None
        raise
    _verify_positions(config, length, reserved_positions(model))
    return model


def _config(options: Settings, folder: Path) -> Any:
    if options["repository"]:
        changes = plain_values(options["config"] or {})
        config = fetched(AutoConfig, options)
        _refuse_unknown([name for name in changes if not hasattr(config, name)], config)
        _refuse_doubles(changes, config)
        return fetched(AutoConfig, options, **changes) if changes else config
    values = written_config(options["config"], folder)
    if (kind := values["model_type"]) not in transformers.CONFIG_MAPPING:
        raise Failure(f"transformers has no model_type `{kind}`{_hint(kind, [*_CAUSAL, *_MASKED])}")
    config = AutoConfig.for_model(**values)
    if not isinstance(options["config"], str):  # published files hold leftovers
        usual = AutoConfig.for_model(kind)
        _refuse_unknown([name for name in values if name in vars(config) and not hasattr(usual, name)], usual)
        _refuse_doubles(values, usual)
    return config


def _refuse_unknown(names: list[str], config: Any) -> None:
    """transformers takes any name, and would build a model of the default size after a slip of the pen."""
    if names:
        hint = _hint(names[0], [*vars(config), *config.attribute_map])
        raise Failure(f"the config of {config.model_type} has no `{names[0]}`{hint}")


def _refuse_doubles(values: dict[str, Any], config: Any) -> None:
    for alias, name in config.attribute_map.items():
        if alias in values and values.get(name, values[alias]) != values[alias]:
            raise Failure(f"`{alias}` and `{name}` are the same setting of {config.model_type}; keep one")


def _hint(word: str, names: list[str]) -> str:
    return "; " + (did_you_mean(word, names) or "correct `model.config`")


def _verify_fit(config: Any, length: int) -> None:
    kind = config.model_type
    if getattr(config, "is_encoder_decoder", False):
        raise Unsupported(f"{kind} has an encoder and a decoder; name it in a model of your own, with a `dataset`")
    if kind not in _CAUSAL and kind not in _MASKED:
        raise Unsupported(f"{kind} is no causal or masked language model; remove `sequence_length`")
    _verify_positions(config, length)  # before any weights are fetched


def _verify_positions(config: Any, length: int, reserved: int = 0) -> None:
    most = (getattr(config.get_text_config(), "max_position_embeddings", None) or 0) - reserved
    if 0 < most < length:
        fix = "lower `sequence_length`, or add some in `model.config`"
        raise Unsupported(f"this {config.model_type} has {most} positions; {fix}")


def reserved_positions(model: Any) -> int:
    """RoBERTa and its kin count positions from after that of their padding."""
    tables = (layer for name, layer in model.named_modules() if name.endswith(".position_embeddings"))
    padding = getattr(next(tables, None), "padding_idx", None)
    return 0 if padding is None else int(padding) + 1


class ImageLogits(torch.nn.Module):
    """Takes RGB images with ImageNet's normalisation, and gives the model the values that its processor would."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model = model
        black, white, mixed = (_processed(colour, processor) for colour in _COLOURS)
        found, given = (mixed - black) / (white - black), torch.tensor(_COLOURS[-1]) / 255
        self._is_bgr = torch.allclose(found, given.flip(0), atol=1e-3)
        if not (self._is_bgr or torch.allclose(found, given, atol=1e-3)):
            raise _unfit(processor)
        mean, deviation = (
            torch.tensor(rgb[:: -1 if self._is_bgr else 1]) for rgb in (ImageTransform.MEAN, ImageTransform.DEVIATION)
        )
        self.register_buffer("scale", (deviation * (white - black)).view(-1, 1, 1), persistent=False)
        self.register_buffer("shift", (black + mean * (white - black)).view(-1, 1, 1), persistent=False)

    def forward(self, images: torch.Tensor) -> Any:
        return self.model(pixel_values=(images.flip(1) if self._is_bgr else images) * self.scale + self.shift).logits


def _processed(colour: tuple[int, int, int], processor: Any) -> torch.Tensor:
    """Processors have options of their own, and some ignore the common ones, so only trying them tells."""
    pixels = processor(Image.new("RGB", (_SIDE, _SIDE), colour), return_tensors="pt").get("pixel_values")
    if pixels is None or pixels.dim() != 4 or pixels.shape[1] != len(colour):
        raise _unfit(processor)
    return torch.as_tensor(pixels[0, :, pixels.shape[2] // 2, pixels.shape[3] // 2]).float()


def _unfit(processor: Any) -> Unsupported:
    name = type(processor).__name__
    return Unsupported(f"{name} does more than scale RGB or BGR values; name your own model as file.py:name")
