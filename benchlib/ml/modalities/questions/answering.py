"""Extractive question answering."""

import inspect
import re
import string
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from statistics import fmean
from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from benchlib.core.contracts import Batch, Unsupported
from benchlib.core.tasks import Outcome, Task
from benchlib.ml.contracts.loading import Purpose, Source
from benchlib.ml.modalities.problem import SMOKE_ITEMS, Problem, note_overlap

_NO_PUNCTUATION = str.maketrans("", "", string.punctuation)
# A long paragraph is cut into overlapping windows, as BERT's are.
_WINDOW_TOKENS, _QUESTION_TOKENS = 384, 64
_AT_ONCE = 512
_ANSWER_TOKENS = 30


def score_answers(given: Sequence[str], accepted: Sequence[Sequence[str]]) -> dict[str, float]:
    """SQuAD 1.1's two scores: means over the questions, each judged by the accepted answer that suits it best."""
    pairs = [(_words(answer), list(map(_words, truths))) for answer, truths in zip(given, accepted, strict=True)]
    return {
        "f1": fmean(max(_f1(words, truth) for truth in truths) for words, truths in pairs),
        "exact_match": fmean(words in truths for words, truths in pairs),
    }


def _words(text: str) -> list[str]:
    return re.sub(r"\b(a|an|the)\b", " ", text.lower().translate(_NO_PUNCTUATION)).split()


def _f1(words: list[str], truth: list[str]) -> float:
    shared = (Counter(words) & Counter(truth)).total()
    return 2 * shared / (len(words) + len(truth)) if shared else 0.0  # unlike in SQuAD 2.0, even if both are empty


class Window(NamedTuple):
    question: int
    # A row for each of the model's inputs.
    tokens: Any
    # Where the paragraph's tokens begin, and each one's characters in it.
    first: int
    spans: Any

    def answer_tokens(self, start: int, end: int) -> tuple[int, int]:
        """The first and last token of those characters; token 0 for a window that lacks any of them."""
        inside = np.flatnonzero((self.spans[:, 1] > start) & (self.spans[:, 0] < end))
        if not len(inside) or self.spans[0, 0] > start or self.spans[-1, 1] < end:
            return 0, 0
        return self.first + int(inside[0]), self.first + int(inside[-1])


def _windows_of(questions: Sequence[dict[str, Any]], tokenizer: Any, input_names: Sequence[str]) -> Iterator[Window]:
    length = min(_WINDOW_TOKENS, tokenizer.model_max_length)
    for offset in range(0, len(questions), _AT_ONCE):
        some = questions[offset : offset + _AT_ONCE]
        asked = _shortened([question["question"] for question in some], tokenizer, min(_QUESTION_TOKENS, length // 4))
        cutting = {"truncation": "only_second", "max_length": length, "stride": length // 3}
        paragraphs = [question["context"] for question in some]
        encoded = tokenizer(asked, paragraphs, **cutting, return_overflowing_tokens=True, return_offsets_mapping=True)
        for row, question in enumerate(encoded["overflow_to_sample_mapping"]):
            parts = encoded.sequence_ids(row)
            first = parts.index(1)
            spans = np.array(encoded["offset_mapping"][row][first : first + parts.count(1)], np.int32)
            tokens = np.array([encoded[name][row] for name in input_names], np.int32)
            yield Window(offset + question, tokens, first, spans)


def _shortened(texts: list[str], tokenizer: Any, tokens: int) -> list[str]:
    encoded = tokenizer(texts, add_special_tokens=False, return_offsets_mapping=True)["offset_mapping"]
    return [text[: spans[tokens][0]] if spans[tokens:] else text for text, spans in zip(texts, encoded, strict=True)]


class _SpanLogits(torch.nn.Module):
    """From windows by inputs by tokens, to windows by (start, end) by tokens."""

    def __init__(self, model: Any, input_names: list[str]) -> None:
        super().__init__()
        self.model, self._input_names = model, input_names

    def forward(self, windows: Tensor) -> Tensor:
        outputs = self.model(**{name: windows[:, row] for row, name in enumerate(self._input_names)})
        return torch.stack([outputs.start_logits, outputs.end_logits], 1)


class Answering(Problem):
    purpose = Purpose(output="spans")
    evaluation_batch, are_sequences = 8, True

    def __init__(self, task: Task, read_training: Callable[[], list[Any]], held_out: list[Any]) -> None:
        self._task, self._read_training = task, read_training
        self._held_out = held_out[: SMOKE_ITEMS if task.smoke else None]
        self._answers: Sequence[str] = []

    def adapted(self, model: Any) -> Any:
        if not (isinstance(model, tuple) and len(model) == 2):
            raise Unsupported("for questions, your function must return a transformers model and its tokenizer")
        model, self._tokenizer = model
        taken = inspect.signature(model.forward).parameters
        self._input_names = [name for name in self._tokenizer.model_input_names if name in taken]
        windows = _windows_of(self._held_out, self._tokenizer, self._input_names)
        self._windows = [list(group) for _, group in groupby(windows, attrgetter("question"))]
        return _SpanLogits(model, self._input_names)

    def __len__(self) -> int:
        return len(self._held_out)

    def inputs(self, indices: Sequence[int]) -> Tensor:
        return self._stacked([window.tokens for index in indices for window in self._windows[index]])

    def altered(self, inputs: Tensor, generator: torch.Generator) -> Tensor:
        altered = inputs.clone()
        ids = altered[:, 0]
        is_text = ~torch.isin(ids, torch.tensor(self._tokenizer.all_special_ids))
        ids[is_text] = torch.randint(self._tokenizer.vocab_size, ids.shape, generator=generator)[is_text]
        return altered

    def joined(self, items: Sequence[Tensor]) -> Tensor:
        return self._stacked([tokens for item in items for tokens in item.numpy()]) if items[1:] else items[0]

    def _stacked(self, windows: Sequence[Any]) -> Tensor:
        """Windows' tokens, padded to the longest. The first of the model's inputs holds the tokens' ids."""
        batch = np.zeros((len(windows), len(windows[0]), max(tokens.shape[1] for tokens in windows)), np.int64)
        batch[:, 0] = self._tokenizer.pad_token_id
        for row, tokens in zip(batch, windows, strict=True):
            row[:, : tokens.shape[1]] = tokens
        return torch.from_numpy(batch)

    def predictions(self, indices: Sequence[int], outputs: Any) -> list[Any]:
        rows, answers = iter(outputs.float().cpu()), []
        for index in indices:
            _, start, end = max(_best_span(window, next(rows)) for window in self._windows[index])
            answers.append(self._held_out[index]["context"][start:end])
        return answers

    def scores(self, predictions: Sequence[Any]) -> dict[str, float]:
        self._answers = predictions
        return score_answers(predictions, [question["answers"] for question in self._held_out])

    def open_training(self, group: Any) -> Source:
        settings, self._trained = self._task.settings, self._read_training()
        windows = list(_windows_of(self._trained, self._tokenizer, self._input_names))
        spans = [(question["start"], question["start"] + len(question["answers"][0])) for question in self._trained]
        targets = torch.tensor([window.answer_tokens(*spans[window.question]) for window in windows])

        def collate(ids: list[int]) -> Batch:
            return Batch(ids, self._stacked([windows[index].tokens for index in ids]), targets[ids])

        ids: Any = range(len(windows))
        sampler: Any = torch.utils.data.DistributedSampler(ids, group.size, group.rank, seed=self._task.seed)
        size, workers = settings["batch_size"], settings["workers"]
        loader = torch.utils.data.DataLoader(ids, size, sampler=sampler, num_workers=workers, collate_fn=collate)

        def epoch(number: int) -> Any:
            sampler.set_epoch(number)
            return loader

        return Source(epoch, samples=len(ids), may_pad=-len(ids) % group.size, batch_size=size, workers=workers)

    def example(self, batch: Any, size: int, device: str) -> tuple[Tensor, Tensor]:
        return batch.inputs.to(device), batch.targets.to(device)

    def loss(self, outputs: Any, targets: Tensor) -> Tensor:
        return torch.nn.functional.cross_entropy(outputs.flatten(0, 1), targets.flatten())

    def verify(self, first_epoch: Any, outcome: Outcome) -> None:
        outcome.series["answers"] = {
            question["id"]: answer for question, answer in zip(self._held_out, self._answers, strict=False)
        }
        if first_epoch:
            asked = itemgetter("question", "context")
            note_overlap(map(asked, self._trained), list(map(asked, self._held_out)), outcome)


def _best_span(window: Window, logits: Tensor) -> tuple[float, int, int]:
    """Its score, and its characters in the paragraph."""
    starts, ends = logits[:, window.first : window.first + len(window.spans)]
    allowed = torch.ones(len(starts), len(ends), dtype=torch.bool).triu().tril(_ANSWER_TOKENS - 1)
    scores = (starts[:, None] + ends).masked_fill(~allowed, -torch.inf)
    first, last = divmod(int(scores.argmax()), len(ends))
    return float(scores[first, last]), int(window.spans[first, 0]), int(window.spans[last, 1])
