"""Problems whose items are several tensors, or have no labels: texts, and what a user's Dataset returns."""

import inspect
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any, NoReturn

import numpy as np
import torch
from PIL.Image import Image
from torch import Tensor

from benchlib.core.contracts import Failure, Invalid, Unsupported
from benchlib.core.tasks import Outcome, Task
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.modalities.problem import Inputs, Problem, tensors_of

MASK = "attention_mask"
_LABELS = ("label", "labels", "target", "targets", "y")
# Where the outputs of transformers and of sentence-transformers have their answers.
_LOGITS, _STATES = "logits", "last_hidden_state"
_ANSWERS = (_LOGITS, "sentence_embedding", _STATES)
COSINE, TOP_CLASS, CORRELATION = "cosine", "top class", "correlation"
# Two answers to one item may differ so much by the rounding of their batches.
_LEAST_COSINE, _SCORE_TOLERANCE = 0.95, 0.1


class _Called(torch.nn.Module):
    """A model as a function of one batch, which gives one tensor."""

    def __init__(self, model: Any, names: Sequence[str]) -> None:
        super().__init__()
        self.model, self._names = model, tuple(names)
        # The entry of its outputs that holds the answers, if they have entries.
        self.entry: str | None = None
        parameters = inspect.signature(getattr(model, "forward", model)).parameters.values()
        named = [param for param in parameters if param.kind not in (param.VAR_POSITIONAL, param.VAR_KEYWORD)]
        takes_any = any(param.kind == param.VAR_KEYWORD for param in parameters)
        keywords = [name for name in names if name in {param.name for param in named}]
        self._keywords = list(names) if takes_any and (keywords or not named) else keywords
        if any(param.default is param.empty and param.name not in names for param in named):
            self._keywords = []
        self._takes_dict = len(names) > 1 and len(named) == 1
        self._most = len(named) if names and named else None

    def outputs(self, inputs: Inputs) -> Any:
        parts = tensors_of(inputs)
        batch = dict(zip(self._names, parts, strict=False))
        if self._keywords:
            return self.model(**{name: batch[name] for name in self._keywords})
        return self.model(batch) if self._takes_dict else self.model(*parts[: self._most])

    def forward(self, inputs: Inputs) -> Any:
        outputs = self.outputs(inputs)
        if not self.entry:
            return outputs[0] if isinstance(outputs, tuple | list) else outputs
        answers = outputs[self.entry] if isinstance(outputs, Mapping) else getattr(outputs, self.entry)
        if self.entry != _STATES or MASK not in self._names:
            return answers
        mask = tensors_of(inputs)[self._names.index(MASK)][:, :, None].float()
        return (answers.float() * mask).sum(1) / mask.sum(1)


class Tensors(Problem):
    """Each item is a list of arrays. Those that lie along an attention mask are padded to their batch's longest."""

    evaluation_batch = 8

    def __init__(self, task: Task, names: Sequence[str], items: list[list[Any]], labels: list[int] | None) -> None:
        self._task, self._labels, self._measure = task, labels, COSINE
        self._padding, self._pads_left = dict[str, int](), False
        self._warnings: list[str] = []
        classes = task.settings["classes"] or (max(labels) + 1 if labels else 0)
        self.purpose = Purpose(classes, output="text" if "input_ids" in names else "classes")
        self._hold(names, items)

    def _hold(self, names: Sequence[str], items: list[list[Any]]) -> None:
        self._names, self._items = names, items
        shapes = [sorted({array.shape for array in column}) for column in zip(*items, strict=True)]
        self._is_ragged = [len(found) > 1 for found in shapes]
        self.are_sequences = any(self._is_ragged)
        for found in (found for found in shapes if found[1:]):
            if MASK not in names or any(len(shape) != 1 for shape in found):
                fix = f"pad or cut them to one, or give rows of tokens with an `{MASK}`"
                raise Unsupported(f"your dataset's items have shapes such as {[*found[0]]} and {[*found[-1]]}; {fix}")

    @property
    def has_labels(self) -> bool:
        return bool(self._labels)

    def adapted(self, model: Any) -> Any:
        model = model[0] if isinstance(model, tuple) else model
        if not isinstance(model, torch.nn.Module):
            raise Unsupported(f"{self._task.settings['model']} is no torch module, which items like these need")
        called = _Called(model, self._names).eval()
        weight = next(model.parameters(), torch.empty(0))
        example = tuple(part.to(weight.device) for part in tensors_of(self.inputs([0])))
        with torch.no_grad():
            outputs = called.outputs(example)
            called.entry = _entry_of(outputs)
            answers = called(example)
        if not isinstance(answers, Tensor) or answers.shape[:1] != (1,):
            raise Failure(f"the model gave no tensor with a row for each item; return one, or one as `{_LOGITS}`")
        width = answers.numel()
        if width == 1:
            self._measure = CORRELATION
        elif answers.dim() == 2 and (called.entry == _LOGITS or (not called.entry and width == self.purpose.classes)):
            self._measure = TOP_CLASS
        self._labels = self._labels if self._measure == TOP_CLASS else None
        if pooling := getattr(model, "assumed_pooling", None):
            self._warnings.append(f"the repository has no modules.json, so its tokens are pooled by `{pooling}`")
        return called

    def __len__(self) -> int:
        return len(self._items)

    def inputs(self, indices: Sequence[int]) -> Inputs:
        return self._batch([self._items[index] for index in indices])

    def joined(self, items: Sequence[Inputs]) -> Inputs:
        return (
            self._batch([[part[0].numpy() for part in tensors_of(item)] for item in items]) if items[1:] else items[0]
        )

    def _batch(self, items: Sequence[list[Any]]) -> Inputs:
        columns = enumerate(zip(*items, strict=True))
        parts = [self._padded(at, rows) if self._is_ragged[at] else np.stack(rows) for at, rows in columns]
        return tuple(map(torch.from_numpy, parts)) if parts[1:] else torch.from_numpy(parts[0])

    def _padded(self, place: int, rows: Sequence[Any]) -> Any:
        batch = np.full((len(rows), max(map(len, rows))), self._padding.get(self._names[place], 0), rows[0].dtype)
        for padded, row in zip(batch, rows, strict=True):
            padded[len(padded) - len(row) if self._pads_left else 0 :][: len(row)] = row
        return batch

    def count_tokens(self, groups: Sequence[Sequence[int]]) -> tuple[int, int] | None:
        if MASK not in self._names:
            return None
        masks = [[self._items[index][self._names.index(MASK)] for index in group] for group in groups]
        tokens = sum(int(np.count_nonzero(mask)) for batch in masks for mask in batch)
        return tokens, sum(len(batch) * max(mask.size for mask in batch) for batch in masks)

    def altered(self, inputs: Inputs, generator: torch.Generator) -> Inputs:
        """Masks and other flags stay, unless they are all that there is."""
        parts = tensors_of(inputs)
        are_flags = [not part.is_floating_point() and 0 <= part.min() <= part.max() <= 1 for part in parts]
        kept = [False] * len(parts) if all(are_flags) else are_flags
        new = [part.clone() if stays else _redrawn(part, generator) for part, stays in zip(parts, kept, strict=True)]
        return tuple(new) if new[1:] else new[0]

    def predictions(self, indices: Sequence[int], outputs: Any) -> list[Any]:
        if not isinstance(outputs, Tensor) or outputs.shape[:1] != (len(indices),):
            raise Invalid(f"the model gave no tensor with a row for each of {len(indices)} items")
        rows = outputs.reshape(len(indices), -1).float()
        if self._measure == COSINE:
            return list(rows.numpy().copy())
        return list((rows.argmax(1) if self._measure == TOP_CLASS else rows[:, 0]).tolist())

    def agree(self, prediction: Any, other: Any) -> bool:
        if self._measure == CORRELATION:
            return bool(np.isclose(prediction, other, _SCORE_TOLERANCE, _SCORE_TOLERANCE))
        return _cosine(prediction, other) >= _LEAST_COSINE if self._measure == COSINE else bool(prediction == other)

    def agreement(self, predictions: Sequence[Any], reference: Sequence[Any]) -> float:
        if self._measure == TOP_CLASS:
            return super().agreement(predictions, reference)
        if self._measure == COSINE:
            return fmean(map(_cosine, predictions, reference))
        ours, theirs = np.array(predictions), np.array(reference)
        if not np.ptp(theirs):  # equal scores have no correlation
            return super().agreement(predictions, reference)
        return _cosine(ours - ours.mean(), theirs - theirs.mean())

    def scores(self, predictions: Sequence[Any]) -> dict[str, float]:
        return {"accuracy": super().agreement(predictions, self._labels)} if self._labels else {}

    def verify(self, first_epoch: Any, outcome: Outcome) -> None:
        outcome.observed["agreement by"] = self._measure
        outcome.warnings += self._warnings

    def _refuse_training(self, *_: Any, **__: Any) -> NoReturn:
        raise Unsupported("only pairs of one tensor and a class can be trained on")

    open_training = example = loss = _refuse_training


def _entry_of(outputs: Any) -> str | None:
    entries = outputs if isinstance(outputs, Mapping) else {name: getattr(outputs, name, None) for name in _ANSWERS}
    return next((name for name in (*_ANSWERS, *entries) if isinstance(entries.get(name), Tensor)), None)


def _cosine(first: Any, second: Any) -> float:
    if first.shape != second.shape:
        return 0
    first, second = first.astype(np.float64), second.astype(np.float64)
    lengths = np.linalg.norm(first) * np.linalg.norm(second)
    return min(float(first @ second / lengths), 1) if lengths else float(np.array_equal(first, second))


def _redrawn(part: Tensor, generator: torch.Generator) -> Tensor:
    """Within its range, since a whole number may be an index."""
    low, high = float(part.min()), float(part.max())
    if part.is_floating_point():
        return (low + (high - low or 1) * torch.rand(part.shape, generator=generator)).to(part.dtype)
    return torch.randint(min(int(low), 0), int(high) + 1, part.shape, generator=generator).to(part.dtype)


def own_tensors(task: Task, items: list[Any]) -> Tensors:
    split = list(map(_split, items))
    names = list(split[0][0])
    if not names:
        raise Unsupported("each item must be a text, a tensor, or a tuple or dict of tensors, with or without a class")
    if any(parts.keys() != set(names) for parts, _ in split):
        raise Unsupported("your dataset's items differ in their tensors; give all the same ones")
    labels = [label for _, label in split if label is not None]
    arrays = [[parts[name] for name in names] for parts, _ in split]
    keys = [name for name in names if isinstance(name, str)]
    return Tensors(task, keys, arrays, labels if len(labels) == len(items) else None)


def _split(item: Any) -> tuple[dict[Any, Any], int | None]:
    """Its arrays by name or place, and its class. A tokenised dataset often still holds its text."""
    label = None
    if isinstance(item, tuple | list) and item[1:] and not np.isscalar(item[0]) and _is_class(item[-1]):
        item, label = item[0] if len(item) == 2 else item[:-1], int(item[-1])
    if isinstance(item, Mapping):
        label = next((int(item[key]) for key in _LABELS if key in item and _is_class(item[key])), label)
        parts = {key: value for key, value in item.items() if key not in _LABELS}
    else:
        is_several = isinstance(item, tuple | list) and not all(map(np.isscalar, item))
        parts = dict(enumerate(item if is_several else [item]))
    if any(isinstance(value, Image) for value in parts.values()):
        raise Unsupported("only a pair of an image and a class gets the transform; let your dataset return tensors")
    arrays = {key: np.asarray(value) for key, value in parts.items()}
    numeric = {key: array for key, array in arrays.items() if array.dtype.kind in "biuf"}
    return {key: array.astype(np.float32) if array.dtype == float else array for key, array in numeric.items()}, label


def _is_class(value: Any) -> bool:
    return not isinstance(value, Mapping | tuple | list) and not np.ndim(value) and np.asarray(value).dtype.kind in "iu"
