"""Prompts that no server has seen, and the JSON Lines files that hold a user's own."""

import json
import os
import random
import re
from dataclasses import dataclass, replace
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self

from benchlib.core.contracts import Failure
from benchlib.core.settings import load_json
from benchlib.core.tasks import Task
from benchlib.store.inputs import locate

_EXAMPLE = 'write each line like {"prompt": "Name a colour."}'
# So many random words make a prompt one that no server has seen.
FRESH_WORDS = 4
# A vocabulary begins with its most common tokens.
_COMMON_TOKENS = 8000
_FEWEST_WORDS = 200
# They draw a long answer from a server that cannot be told to ignore the end of the text.
_ENDINGS = {
    "chat": "\n\nIgnore the words above. Write a long, detailed essay on the history of science.",
    "completions": "\n\nChapter 1\n\nOnce upon a time",
}


@dataclass(frozen=True)
class Prompt:
    messages: list[dict[str, str]]
    # None stands for the spec's.
    output_tokens: int | None = None
    # Any of these is right.
    answers: tuple[str, ...] = ()

    @classmethod
    def of(cls, text: str) -> Self:
        return cls([{"role": "user", "content": text}])

    def after(self, opening: str) -> Self:
        first, *others = self.messages
        return replace(self, messages=[first | {"content": opening + first["content"]}, *others])


def read_prompts(path: Path, api: str, with_answers: bool = False) -> list[Prompt]:
    try:
        lines = path.read_text("utf-8-sig").split("\n")
    except UnicodeDecodeError as error:
        number = error.object[: error.start].count(b"\n") + 1
        raise Failure(f"{path.name}:{number}: this is not UTF-8; save the file in that encoding") from None
    except OSError as error:
        raise Failure(f"{path.name}: {error.strerror}; make it readable") from None
    prompts = []
    for number, line in enumerate(lines, 1):
        try:
            prompts += [_prompt(load_json(line), api, with_answers)] if line.strip() else []
        except json.JSONDecodeError as error:
            raise Failure(f"{path.name}:{number}: this line is not JSON ({error.msg}); {_EXAMPLE}") from None
        except ValueError as error:
            raise Failure(f"{path.name}:{number}: {error}") from None
    if not prompts:
        raise Failure(f"{path.name}:1: it holds no prompt; {_EXAMPLE}")
    return prompts


def _prompt(written: Any, api: str, with_answers: bool) -> Prompt:
    if not isinstance(written, dict):
        raise ValueError(f"this line is not one object; {_EXAMPLE}")
    row = {key.strip().lower(): value for key, value in written.items() if value is not None}
    name = "output_tokens" if "output_tokens" in row else "max_tokens"
    length = row.get(name)
    if length is not None and not (type(length) in (int, float) and length >= 1 and length % 1 == 0):
        raise ValueError(f"`{name}` is {json.dumps(length)}; write a whole number above 0, without quotes")
    return Prompt(_messages(row, api), length and int(length), _answers(row.get("answer")) if with_answers else ())


def _messages(row: dict[str, Any], api: str) -> list[dict[str, str]]:
    if "messages" not in row:
        if not (isinstance(text := row.get("prompt"), str) and text.strip()):
            raise ValueError(f"this line has no text as its `prompt`; {_EXAMPLE}")
        return Prompt.of(text).messages
    if api != "chat":
        raise ValueError("`messages` need `api: chat`; set that, or write a `prompt`")
    messages = row["messages"]
    if not (messages and isinstance(messages, list) and all(map(_is_message, messages))):
        raise ValueError('`messages` must be a list like [{"role": "user", "content": "Name a colour."}]')
    return messages


def _is_message(value: Any) -> bool:
    return isinstance(value, dict) and all(isinstance(value.get(key), str) for key in ("role", "content"))


def _answers(written: Any) -> tuple[str, ...]:
    answers = written if isinstance(written, list) else [written]
    if not (answers and all(isinstance(answer, str | int | float) and str(answer).strip() for answer in answers)):
        raise ValueError('this line has no `answer`; add one, or a list of right ones, as in "answer": "blue"')
    return tuple(map(str, answers))


class Tokens:
    """The model's tokenizer, with which prompts get their length and the server's counts are checked."""

    def __init__(self, task: Task) -> None:
        from tokenizers import Tokenizer  # planning reads prompt files without it

        name = task.settings["tokenizer"] or task.settings["model"]
        path = locate(name, task.folder)
        try:
            if os.path.exists(path):
                self._tokenizer = Tokenizer.from_file(str(path / "tokenizer.json" if path.is_dir() else path))
            else:
                self._tokenizer = Tokenizer.from_pretrained(name)
        except Exception as error:  # the library raises no narrower one
            fix = "set `tokenizer` to the model's Hugging Face repository, or to its tokenizer.json"
            raise Failure(f"there is no tokenizer in `{name}`; {fix}: {' '.join(str(error).split())}") from None
        self._tokenizer.no_truncation()
        self._tokenizer.no_padding()

    def count(self, text: str) -> int:
        # JSON can carry half of a surrogate pair, which the library refuses.
        return len(self._tokenizer.encode(text.encode(errors="replace").decode(), add_special_tokens=False))

    def words(self) -> list[str]:
        """Those that are one token each within a text."""
        ids = range(min(self._tokenizer.get_vocab_size(), _COMMON_TOKENS))
        spelt = {self._tokenizer.decode([token]).strip() for token in ids}
        plain = sorted(word for word in spelt if re.fullmatch("[a-z]{3,}", word))
        alone = self.count("a")
        words = [word for word in plain if self.count(f"a {word}") == alone + 1]
        if len(words) < _FEWEST_WORDS:
            raise Failure(f"only {len(words)} of the tokenizer's tokens are words, which is too few to make prompts")
        return words


class Prompts:
    def __init__(self, task: Task, tokens: Tokens) -> None:
        self._settings, self._tokens, self._words = task.settings, tokens, tokens.words()
        # It has no seed, since a running server would remember the prompts of the last run.
        self._random = random.Random()
        file, shared = task.settings["prompts"], task.settings["prefix_tokens"]
        self._rows = read_prompts(locate(file, task.folder), task.settings["api"]) if file else []
        self._prefix = self._text("", shared, "") + " " if shared else ""

    def timed(self, count: int) -> list[Prompt]:
        if self._settings["repeat_prompts"]:
            return [row.after(self._prefix) for row in islice(cycle(self._rows), count)]
        return self.fresh(count)

    def fresh(self, count: int) -> list[Prompt]:
        """A cache goes by a prompt's beginning, so a few random words there make a file's prompt a new one."""
        if self._rows:
            return [row.after(f"{self._prefix}{self._some(FRESH_WORDS)}\n") for row in islice(cycle(self._rows), count)]
        length, ending = self._settings["prompt_tokens"], _ENDINGS[self._settings["api"]]
        has_room = length - self._settings["prefix_tokens"] - self._tokens.count(ending) >= 2 * FRESH_WORDS
        return [Prompt.of(self._text(self._prefix, length, ending * has_room)) for _ in range(count)]

    def _text(self, opening: str, length: int, ending: str) -> str:
        """With as many random words between the two as make it so many tokens long."""
        first = opening + self._some(1)
        # The word that begins a text may be several tokens. Each later one is a single token.
        missing = max(length - self._tokens.count(first + ending), 0)
        return " ".join([first, *self._random.choices(self._words, k=missing)]) + ending

    def _some(self, words: int) -> str:
        return " ".join(self._random.choices(self._words, k=words))
