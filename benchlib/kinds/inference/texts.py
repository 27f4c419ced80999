"""Texts, or pairs of texts, through the model's tokenizer. That works before any clock starts."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from benchlib.core.contracts import Failure, Invalid
from benchlib.core.tasks import Task
from benchlib.kinds.inference.items import MASK, Tensors
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.datasets.text import Passage, auto_tokenizer

# A tokenizer that knows no limit has one far beyond this.
_LONGEST = 1 << 24


class Texts(Tensors):
    def __init__(self, task: Task, passages: Sequence[Passage]) -> None:
        super().__init__(task, [], [], None)
        self._passages, self.purpose = passages, Purpose(task.settings["classes"] or 0, output="text")

    def adapted(self, model: Any) -> Any:
        model, tokenizer = model if isinstance(model, tuple) and len(model) == 2 else (model, None)
        if name := self._task.settings.get("dataset.tokenizer"):
            positions, tokenizer = getattr(tokenizer, "positions", _LONGEST), auto_tokenizer(name, self._task.folder)
            tokenizer.positions = positions
        if tokenizer is None:
            raise Failure("text needs a tokenizer; return it beside your model, or set `dataset.tokenizer`")
        is_reranker = getattr(getattr(model, "config", None), "num_labels", 0) == 1
        self._tokenise(self._pairs() if is_reranker else [passage.texts for passage in self._passages], tokenizer)
        return super().adapted(model)

    def _pairs(self) -> list[Sequence[str]]:
        """A line of plain text has a tab between the two."""
        rows = [texts if texts[1:] else texts[0].split("\t") for _, texts in self._passages]
        if all(len(row) == 1 for row in rows):
            fix = "put a tab between query and passage, or set `dataset.pair_column`"
            self._warnings.append(f"the model gives one score, as a reranker does, but the texts are no pairs; {fix}")
        else:
            for (place, _), row in zip(self._passages, rows, strict=True):
                if len(row) != 2:
                    raise Invalid(f"{place}: this has {len(row) - 1} tabs; put one between query and passage")
        return [[text.strip() for text in row] for row in rows]

    def _tokenise(self, rows: list[Sequence[str]], tokenizer: Any) -> None:
        wanted = self._task.settings.get("dataset.sequence_length") or tokenizer.model_max_length
        limit = min(wanted, getattr(tokenizer, "positions", _LONGEST))
        first, *second = (list(column) for column in zip(*rows, strict=True))
        columns = [[getattr(tokenizer, "prompt", "") + text for text in first], *second]
        if getattr(tokenizer, "lowers_text", False):
            columns = [[text.lower() for text in column] for column in columns]
        encoded = tokenizer(*columns, truncation=True, max_length=limit, return_attention_mask=True)
        names = [name for name in ("input_ids", MASK, "token_type_ids") if name in encoded]
        items = [[np.array(row, np.int64) for row in item] for item in zip(*map(encoded.get, names), strict=True)]
        for (place, _), (ids, *_) in zip(self._passages, items, strict=True):
            if not len(ids):
                raise Invalid(f"{place}: this text gives no token; remove it")
        if cut := sum(len(ids) >= limit for ids, *_ in items):
            self._warnings.append(f"{cut} of {len(items)} texts reach the limit of {limit} tokens, and are cut there")
        self._padding = {"input_ids": tokenizer.pad_token_id or 0, "token_type_ids": tokenizer.pad_token_type_id}
        self._pads_left = tokenizer.padding_side == "left"
        self._hold(names, items)
