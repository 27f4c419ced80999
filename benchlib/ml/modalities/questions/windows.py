"""Questions as tokens. A long paragraph is cut into overlapping windows, as BERT's are."""

from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

import numpy as np
import torch

_WINDOW_TOKENS, _QUESTION_TOKENS = 384, 64
_AT_ONCE = 512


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


def windows_of(questions: Sequence[dict[str, Any]], tokenizer: Any, input_names: Sequence[str]) -> Iterator[Window]:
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


def stacked(windows: Sequence[Any], pad_token: int) -> torch.Tensor:
    """Windows' tokens, padded to the longest. The first of the model's inputs holds the tokens' ids."""
    batch = np.zeros((len(windows), len(windows[0]), max(tokens.shape[1] for tokens in windows)), np.int64)
    batch[:, 0] = pad_token
    for row, tokens in zip(batch, windows, strict=True):
        row[:, : tokens.shape[1]] = tokens
    return torch.from_numpy(batch)
