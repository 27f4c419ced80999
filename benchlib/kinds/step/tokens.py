"""Random tokens, as the batches that a language model takes."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from benchlib.core.contracts import Failure

KEYS = ("input_ids", "labels")
# BERT's share, and the label that torch's cross-entropy passes over.
_MASKED_SHARE, _IGNORED = 0.15, -100


def token_batch(random: np.random.Generator, shape: tuple[int, int], model: Any, vocabulary: int | None) -> list[Any]:
    """A causal model shifts its labels itself."""
    words = vocabulary or _vocabulary(model)
    tokens = random.integers(words, size=shape)
    if not _is_masked(model):
        return [tokens, tokens.copy()]
    # Every sample has as many, so that the mean over micro-batches or ranks is the mean over the whole batch.
    row = np.arange(shape[1]) < max(round(_MASKED_SHARE * shape[1]), 1)
    hidden = random.permuted(np.tile(row, (shape[0], 1)), axis=1)
    return [np.where(hidden, words - 1, tokens), np.where(hidden, tokens, _IGNORED)]


def verify_vocabulary(batches: Iterable[Any], model: Any) -> None:
    """On a GPU a token beyond the table ends in an assertion that names nothing."""
    if (highest := max(batch.max() for batch in batches)) >= (words := model.get_input_embeddings().weight.shape[0]):
        fix = "use the model's own tokenizer, or raise `vocab_size` in `model.config`"
        raise Failure(f"your dataset has the token {highest}, and the model's vocabulary only {words}; {fix}")


def _vocabulary(model: Any) -> int:
    import torch

    if configs := _configs(model):
        return int(configs[0].get_text_config().vocab_size)
    for layer in model.modules():
        if isinstance(layer, torch.nn.Embedding):
            return layer.num_embeddings
    raise Failure("your model has no nn.Embedding that tells its vocabulary; give its size as `classes`")


def _configs(model: Any) -> list[Any]:
    """Of the transformers models in it."""
    return [module.config for module in model.modules() if hasattr(getattr(module, "config", None), "get_text_config")]


def _is_masked(model: Any) -> bool:
    if not (configs := _configs(model)):
        return False
    from benchlib.ml.models._language import is_masked

    return is_masked(configs[0])
