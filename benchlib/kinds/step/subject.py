"""What a step runs: the model, its first weights and its batches. All follow from the round's seed."""

import math
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any, NamedTuple

import numpy as np

from benchlib.components import plugins, registry
from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.settings import options_of
from benchlib.core.tasks import Task
from benchlib.kinds.step import is_hub_language_model
from benchlib.ml import modalities, origin
from benchlib.ml.catalog import builtin_model
from benchlib.ml.compute.optimizing import make_optimizer
from benchlib.ml.contracts import layers
from benchlib.ml.contracts.compute import Job
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.layers import Network, Placed, Shape
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.formats.files import file_name
from benchlib.ml.frameworks.pytorch import is_sharded
from benchlib.ml.loading.settings import has_tokens
from benchlib.ml.models._bases import Described, Workload

Batch = list[Any]
_SMOKE_BATCH, _SMOKE_TOKENS = 2, 16
# Steps take turns over a few batches. Where weights move, on one alone the loss would vanish, and its gradients.
_MOST_BATCHES, _MOST_BYTES = 8, 128 << 20
_TOKEN_KEYS = ("input_ids", "labels")
# BERT's share, and the label that torch's cross-entropy passes over.
_MASKED_SHARE, _IGNORED = 0.15, -100


class Data(NamedTuple):
    """A dataset, fitted to the model before any clock starts. A small one is gone through again."""

    # From some samples' numbers to the parts of their batch.
    batch: Callable[[range], list[Any]]
    # The parts' names, where the items are dicts. Otherwise the parts are the inputs and the targets.
    keys: Sequence[str]


class Subject:
    def __init__(self, task: Task, is_compared: bool = False, is_reference: bool = False) -> None:
        """One that `is_compared` may lose its dropout. The reference is that, and computes in the plainest way."""
        self.task, settings = task, task.settings
        self._is_compared, self._is_reference = is_compared or is_reference, is_reference
        self.model = builtin_model(settings)
        self.options = options_of(settings, "model")
        self.options = self.model.shrunk(self.options) if self.model and task.smoke else self.options
        # On each rank.
        self.batch_size = settings["batch_size"] // (settings["ranks"] if settings["scaling"] == "strong" else 1)
        self.batch_size = (
            min(self.batch_size, _SMOKE_BATCH * settings["micro_batches"]) if task.smoke else self.batch_size
        )
        self._length, self._has_blocks, self._is_grey = settings["sequence_length"], has_tokens(settings), False
        if task.smoke and is_hub_language_model(settings) and not settings["dataset"]:
            self._length = min(self._length, _SMOKE_TOKENS)
        self.network = self._fitted(self.model.describe(self.options)) if isinstance(self.model, Described) else None

    def _fitted(self, network: Network) -> Network:
        shape = self._asked_shape(network.shape[0]) or network.shape
        if len(shape) != len(network.shape):
            raise Unsupported(f"{self.task.settings['model']} takes samples of a shape like {list(network.shape)}")
        return replace(network, shape=shape, classes=self.task.settings["classes"] or network.classes)

    def _asked_shape(self, channels: int) -> Shape | None:
        shape, side = self.task.settings["input_shape"], self.task.settings["image_size"]
        return tuple(shape) if shape else (channels, side, side) if side else None

    @cached_property
    def shape(self) -> Shape | None:
        """Of a sample. None where only the user's dataset knows."""
        if self.network:
            return self.network.shape
        side = self.model.usual_purpose(self.options).side if self.model else None
        return self._asked_shape(3) or ((3, side, side) if side else None)

    @cached_property
    def classes(self) -> int | None:
        if self.network:
            return self.network.classes
        return self.task.settings["classes"] or (self.model.usual_purpose(self.options).classes if self.model else None)

    @property
    def published_accuracy(self) -> dict[str, float]:
        if not self.model or self.network:
            return {}
        usual = self.model.usual_purpose(self.options)
        is_usual = (self.shape, self.classes) == ((3, usual.side, usual.side), usual.classes)
        return self.model.published_accuracy(self.options) if is_usual else {}

    @property
    def has_own_code(self) -> bool:
        settings = self.task.settings
        return bool(
            not self.model or settings["step"] or registry.plugin_reference("optimizers", settings["optimizer"])
        )

    @property
    def is_held(self) -> bool:
        """Whether the timed steps leave the weights alone. A user's optimizer may skip its work at a rate of 0."""
        return self.job.trains and not registry.plugin_reference("optimizers", self.task.settings["optimizer"])

    @cached_property
    def keys(self) -> Sequence[str]:
        """Of a batch that is a dict."""
        if self._has_blocks or not self.task.settings["dataset"]:
            return _TOKEN_KEYS if self._length else ()
        keys = self._real_data.keys
        if self._length and "input_ids" not in keys:
            raise Unsupported("with `sequence_length`, each item of your dataset must be a dict that has `input_ids`")
        if keys and self.model and not self._length:
            raise Unsupported(
                "your dataset's items are dicts; name your own model, or add a language model's `sequence_length`"
            )
        return keys

    @property
    def tokens_per_sample(self) -> int | None:
        if "input_ids" not in self.keys:
            return None
        found = int(self.batch(0)[self.keys.index("input_ids")][0].size)
        if self._length not in (None, found):
            raise Unsupported(f"your dataset's items have {found} tokens; set `sequence_length: {found}`")
        return found

    def padding_share(self, rank: int) -> float | None:
        """Of the positions in that rank's batches, if they can have any."""
        if self._has_blocks:
            numbers = (turn * self.task.settings["ranks"] + rank for turn, _ in enumerate(self.batches(rank)))
            return 1 - float(np.mean([self._real_batch(number)[1] for number in numbers]) / self._length)
        if "attention_mask" not in self.keys:
            return None
        masks = np.concatenate([batch[self.keys.index("attention_mask")] for batch in self.batches(rank)])
        return float(np.mean(masks == 0)) if masks.ndim == 2 else 0

    @property
    def is_watched(self) -> bool:
        """With dict batches, or a setting whose effect must be seen, one more step shows how the model runs."""
        settings = self.task.settings
        has_method = settings["attention"] or settings["activation_checkpointing"] or settings["micro_batches"] > 1
        return bool(self.keys or has_method or is_sharded(settings))

    @property
    def compares_gradients(self) -> bool:
        """Adam's first update is all signs, and the same for a loss of any scale."""
        return self.job.trains and self.task.settings["optimizer"] != "sgd"

    @property
    def is_its_own_reference(self) -> bool:
        settings = self.task.settings
        how = [settings[name] for name in ("framework", "precision", "target", "ranks", "memory_format")]
        is_plain = settings["attention"] == self._plain_attention and not settings["activation_checkpointing"]
        is_plain = is_plain and not settings.get("optimizer.fused")
        return how == ["pytorch", "float32", "cpu", 1, None] and is_plain and settings["micro_batches"] == 1

    @property
    def _plain_attention(self) -> str | None:
        return "eager" if self.task.settings["attention"] or is_hub_language_model(self.task.settings) else None

    @property
    def job(self) -> Job:
        plain = {"optimizer.fused": None} if self._is_reference and self.task.settings.get("optimizer.fused") else {}
        optimizer = partial(make_optimizer, replace(self.task, settings=self.task.settings | plain))
        return Job(self.task.settings, self.network, self.weights, lambda: self.module, optimizer, self.task.smoke)

    def weights(self) -> Iterator[Any]:
        assert self.network
        random = np.random.default_rng(self.task.seed)
        for placed in self.network.flat:
            for name, shape in placed.weights.items():
                centre, reach = _first_values(placed, name, shape, placed is self.network.flat[-1])
                values = random.random(shape, np.float32)
                values *= 2 * reach
                values += centre - reach
                yield values

    @cached_property
    def module(self) -> Any:
        from benchlib.kinds.step import torch_model

        settings, keys = self.task.settings, self.keys  # opening a dataset seeds the libraries anew
        attention = self._plain_attention if self._is_reference else settings["attention"]
        plugins.seed_libraries(self.task.seed)
        if is_hub_language_model(settings):
            module = self._language_model(attention)
        else:
            module = self._other_model(keys)
            if attention:
                torch_model.set_attention(module, attention)
        if settings["activation_checkpointing"] and not self._is_reference:
            torch_model.set_checkpointing(module)
        if self._is_compared:
            torch_model.switch_off_dropout(module)
        return module

    def _language_model(self, attention: str | None) -> Any:
        from benchlib.kinds.step import torch_model
        from benchlib.ml.models._language import language_model

        model = language_model(self.options, self.task.folder, self._length, attention, self._is_reference)
        if self.task.settings["dataset"] and not self._has_blocks:
            tokens = (batch[self.keys.index("input_ids")] for batch in self.batches(0))
            _verify_vocabulary(tokens, model.get_input_embeddings().weight.shape[0])
        return torch_model.supervised(model, self.task, keys=self.keys)

    def _other_model(self, keys: Sequence[str]) -> Any:
        from benchlib.kinds.step import torch_model

        if self.network:
            return torch_model.supervised(
                torch_model.described(self.network, self.weights()), self.task, is_described=True
            )
        side = self.shape[-1] if self.shape else None
        if not self.model:
            from benchlib.ml.models._channels import wants_grey

            model = torch_model.own_model(self.task, side)
            if self._may_be_grey:
                self._is_grey = wants_grey(model, *self._real_data.batch(range(1))[0].shape[2:])
            return torch_model.supervised(model, self.task, keys=keys)
        module = self.model.build(self.options, Purpose(self.classes or 0, side))
        return module if isinstance(self.model, Workload) else torch_model.supervised(module, self.task)

    def batches(self, rank: int) -> Iterator[Batch]:
        held = 0
        for turn in range(_MOST_BATCHES):
            yield (batch := self.batch(turn * self.task.settings["ranks"] + rank))
            if (held := held + sum(part.nbytes for part in batch)) > _MOST_BYTES:
                return

    def batch(self, number: int) -> Batch:
        """A rank's first has the rank's number."""
        if isinstance(self.model, Workload):
            module = self.module
            plugins.seed_libraries(self.task.seed + number)
            return [part.numpy() for part in module.batch(self.batch_size)]
        if self.task.settings["dataset"] and not self._has_blocks:
            return self._real_batch(number)
        random = np.random.default_rng([self.task.seed, number])
        if self._length:
            words, size = self.task.settings["classes"] or _vocabulary(self.module), (self.batch_size, self._length)
            tokens = self._real_batch(number)[0] if self._has_blocks else random.integers(words, size=size)
            _verify_vocabulary([tokens], words)
            return _token_batch(random, tokens, self.module, words)
        assert self.shape
        shape = (self.batch_size, *self.shape)
        if self._words:
            return [random.integers(self._words, size=shape), random.integers(self.classes or 0, size=shape)]
        # Any classifier has the labels 0 and 1.
        return [random.standard_normal(shape, np.float32), random.integers(self.classes or 2, size=shape[0])]

    def _real_batch(self, number: int) -> Batch:
        batch = self._real_data.batch(range(number * self.batch_size, (number + 1) * self.batch_size))
        if self._may_be_grey and self.module is not None and self._is_grey:  # making the module finds that out
            import torch

            from benchlib.ml.models._channels import grey

            batch[0] = grey(torch.from_numpy(batch[0])).numpy()
        return batch

    @cached_property
    def _may_be_grey(self) -> bool:
        """One's own model gets stored images, and the spec does not say with how many channels."""
        data, settings = Converted.of(self.task), self.task.settings
        return bool(data and data.encodings and not (self.model or settings["input_shape"]))

    @property
    def _words(self) -> int:
        first = self.network.layers[0] if self.network else None
        return first.words if isinstance(first, layers.Embedding) else 0

    @cached_property
    def _real_data(self) -> Data:
        return open_data(self.task, self.shape, self.classes, self._words)


def _first_values(placed: Placed, name: str, shape: Shape, is_last: bool) -> tuple[float, float]:
    """Their centre and reach. None is all zeros or ones, which would hide a port that ignores it."""
    if isinstance(placed.layer, layers.BatchNorm):
        return (placed.layer.gain if name.endswith("scale") else 0), placed.layer.gain / 5
    if name.endswith(("bias", "table")):
        return 0, 0.05 if name.endswith("bias") else 1
    keeps_variance = 1 if is_last or isinstance(placed.layer, layers.Recurrent) else 6
    return 0, math.sqrt(keeps_variance / math.prod(shape[1:]))


def open_data(task: Task, shape: Shape | None, classes: int | None, words: int) -> Data:
    data, is_builtin = Converted.of(task), bool(origin.builtin_dataset(task.settings))
    assert data
    modality = modalities.find(data.modality)
    if is_builtin and modality.step_inputs not in ("tokens", "words" if words else "arrays"):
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


def _token_batch(random: np.random.Generator, tokens: Any, model: Any, words: int) -> list[Any]:
    """A causal model shifts its labels itself."""
    shape = tokens.shape
    if not _is_masked(model):
        return [tokens, tokens.copy()]
    # Every sample has as many, so that the mean over micro-batches or ranks is the mean over the whole batch.
    row = np.arange(shape[1]) < max(round(_MASKED_SHARE * shape[1]), 1)
    hidden = random.permuted(np.tile(row, (shape[0], 1)), axis=1)
    return [np.where(hidden, words - 1, tokens), np.where(hidden, tokens, _IGNORED)]


def _verify_vocabulary(batches: Iterable[Any], words: int) -> None:
    """On a GPU a token beyond the table ends in an assertion that names nothing."""
    if (highest := max(batch.max() for batch in batches)) >= words:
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
