"""Extractive question answering."""

import inspect
from collections.abc import Callable, Sequence
from itertools import groupby
from operator import attrgetter, itemgetter
from typing import Any

import torch
from torch import Tensor

from benchlib.core.contracts import Batch, Unsupported
from benchlib.core.tasks import Outcome, Task
from benchlib.ml.contracts.loading import Purpose, Source
from benchlib.ml.modalities.problem import SMOKE_ITEMS, Problem, note_overlap
from benchlib.ml.modalities.questions.answers import score_answers
from benchlib.ml.modalities.questions.windows import Window, stacked, windows_of

_ANSWER_TOKENS = 30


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
    evaluation_batch = 8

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
        windows = windows_of(self._held_out, self._tokenizer, self._input_names)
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
        return stacked(windows, self._tokenizer.pad_token_id)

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
        windows = list(windows_of(self._trained, self._tokenizer, self._input_names))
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
