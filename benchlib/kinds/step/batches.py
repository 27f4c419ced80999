"""A step's batches from a dataset or of random tokens, made before any clock starts."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.tasks import Task
from benchlib.ml import modalities, origin
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.layers import Shape
from benchlib.ml.formats.files import file_name


# Batches from a dataset, fitted to the model before any clock starts. A small one is gone through again.
class Data(NamedTuple):
    # From some samples' numbers to the parts of their batch.
    batch: Callable[[range], list[Any]]
    # The parts' names, where the items are dicts. Otherwise the parts are the inputs and the targets.
    keys: Sequence[str]


def open_data(task: Task, shape: Shape | None, classes: int | None, words: int) -> Data:
    data, is_builtin = Converted.of(task), bool(origin.builtin_dataset(task.settings))
    assert data
    modality = modalities.find(data.modality)
    if is_builtin and modality.step_inputs != ("words" if words else "arrays"):
        raise Unsupported(f"{task.settings['model']} needs a dataset of {'text, such as ptb' if words else 'images'}")
    if data.stream:
        raise Unsupported("a step takes its batches from a map-style Dataset, and yours can only be iterated")
    most = min(filter(None, (classes, words)), default=0)
    read: Callable[[int], Any]
    sample: Callable[[int], Sequence[Any]]
    if data.is_encoded:
        read, chosen = lambda index: (data.payload / file_name(index)).read_bytes(), list(range(data.samples))
    else:
        items = origin.open_dataset(task)
        read, chosen = items.__getitem__, origin.chosen_indices(len(items), task)
    if keys := [] if data.is_encoded else _numeric_keys(read(chosen[0])):
        count, sample = len(chosen), lambda index: _arrays(read(chosen[index]), keys)
    else:
        count, sample = modality.pairs(data, read, chosen, shape, most)

    def batch(indices: range) -> list[Any]:
        return [_stacked(part) for part in zip(*(sample(index % count) for index in indices), strict=True)]

    return Data(batch, keys)


def _numeric_keys(item: Any) -> list[str]:
    """A tokenised dataset often still holds its text."""
    return [key for key in item if np.asarray(item[key]).dtype.kind in "biuf"] if isinstance(item, Mapping) else []


def _arrays(item: Any, keys: Sequence[str]) -> list[Any]:
    if missing := [key for key in keys if key not in item]:
        raise Unsupported(f"some of your dataset's items have no `{missing[0]}`; give all the same keys")
    return [np.asarray(item[key]) for key in keys]


def _stacked(arrays: Sequence[Any]) -> Any:
    if len(shapes := sorted({np.shape(array) for array in arrays})) > 1:
        found = f"{list(shapes[0])} and {list(shapes[-1])}"
        raise Unsupported(f"your dataset's items have shapes such as {found}; pad or cut them to one")
    batch = np.stack(arrays)
    return batch.astype(np.float32) if batch.dtype == np.float64 else batch


# Random tokens, as the batches that a language model takes.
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
