"""Causal and masked language models, through transformers."""

import difflib
import os
from pathlib import Path
from typing import Any

import transformers
from transformers import AutoConfig, AutoModelForCausalLM, AutoModelForMaskedLM
from transformers.models.auto import modeling_auto as known

from benchlib.components.models._config import plain_values, written_config
from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.settings import Settings

_CAUSAL, _MASKED = known.MODEL_FOR_CAUSAL_LM_MAPPING_NAMES, known.MODEL_FOR_MASKED_LM_MAPPING_NAMES


def fetched(loader: Any, options: Settings, **more: Any) -> Any:
    name = os.path.expanduser(options["repository"])
    try:
        return loader.from_pretrained(name, revision=options["revision"], trust_remote_code=False, **more)
    except (OSError, ValueError) as error:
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
    config = _config(options, folder)
    _verify_fit(config, length)
    config.get_text_config().use_cache = False  # a step generates nothing, so it would fill the cache in vain
    loader: Any = AutoModelForMaskedLM if is_masked(config) else AutoModelForCausalLM
    how = {"dtype": "float32", "attn_implementation": attention}
    how |= {"experts_implementation": "eager"} if is_plain else {}
    try:
        if options["config"] is None:
            return fetched(loader, options, config=config, **how)
        return loader.from_config(config, trust_remote_code=False, **how)
    except (Failure, ValueError, ImportError) as error:
        cause = error.__context__ if isinstance(error, Failure) else error
        if attention and "attn_implementation" in str(cause):
            raise Unsupported(f"transformers has no `attention: {attention}` for {config.model_type}") from None
        raise


def _config(options: Settings, folder: Path) -> Any:
    if options["repository"]:
        changes = plain_values(options["config"] or {})
        config = fetched(AutoConfig, options)
        _refuse_unknown([name for name in changes if not hasattr(config, name)], config)
        return fetched(AutoConfig, options, **changes) if changes else config
    values = written_config(options["config"], folder)
    if (kind := values["model_type"]) not in transformers.CONFIG_MAPPING:
        raise Failure(f"transformers has no model_type `{kind}`{_hint(kind, [*_CAUSAL, *_MASKED])}")
    config = AutoConfig.for_model(**values)
    if not isinstance(options["config"], str):  # published files hold leftovers
        usual = AutoConfig.for_model(kind)
        _refuse_unknown([name for name in values if name in vars(config) and not hasattr(usual, name)], usual)
    return config


def _refuse_unknown(names: list[str], config: Any) -> None:
    """transformers takes any name, and would build a model of the default size after a slip of the pen."""
    if names:
        hint = _hint(names[0], [*vars(config), *config.attribute_map])
        raise Failure(f"the config of {config.model_type} has no `{names[0]}`{hint}")


def _hint(word: str, names: list[str]) -> str:
    close = difflib.get_close_matches(word.lower(), names, n=1)
    return f"; did you mean {close[0]}?" if close else "; correct `model.config`"


def _verify_fit(config: Any, length: int) -> None:
    kind = config.model_type
    if getattr(config, "is_encoder_decoder", False):
        raise Unsupported(f"{kind} has an encoder and a decoder; name it in a model of your own, with a `dataset`")
    if kind not in _CAUSAL and kind not in _MASKED:
        raise Unsupported(f"{kind} is no causal or masked language model; remove `sequence_length`")
    most = getattr(config.get_text_config(), "max_position_embeddings", None) or 0
    if 0 < most < length:
        raise Unsupported(f"this {kind} has {most} positions; lower `sequence_length`, or add some in `model.config`")
