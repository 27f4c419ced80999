"""Prompts that no server has seen."""

import os
import random
import re
from dataclasses import replace
from itertools import cycle, islice

from benchlib.core.contracts import Failure
from benchlib.core.tasks import Task
from benchlib.kinds.serve.prompt_files import Prompt, read_prompts
from benchlib.store.inputs import locate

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
        self._turns = task.settings["conversation_turns"]
        self._rows, self.left_out = (
            read_prompts(locate(file, task.folder), task.settings["api"], self._turns) if file else ([], 0)
        )
        self._prefix = self._text("", shared, "") + " " if shared else ""

    def timed(self, requests: int) -> list[Prompt]:
        if self._settings["repeat_prompts"]:
            return [row.after(self._prefix) for row in islice(cycle(self._rows), self.conversations(requests))]
        return self.fresh(requests)

    def fresh(self, requests: int) -> list[Prompt]:
        """A cache goes by a prompt's beginning, so a few random words there make a file's prompt a new one."""
        count = self.conversations(requests)
        if self._rows:
            return [row.after(f"{self._prefix}{self._some(FRESH_WORDS)}\n") for row in islice(cycle(self._rows), count)]
        length, ending = self._settings["prompt_tokens"], _ENDINGS[self._settings["api"]]
        own = length - self._settings["prefix_tokens"]
        ending *= own - self._tokens.count(ending) >= 2 * FRESH_WORDS
        return [
            replace(
                Prompt.of(self._text(self._prefix, length, ending)),
                follow_ups=tuple(self._text("", own, ending) for _ in range(self._turns - 1)),
            )
            for _ in range(count)
        ]

    def conversations(self, requests: int) -> int:
        return int(-(-requests // self._turns))

    def _text(self, opening: str, length: int, ending: str) -> str:
        """With as many random words between the two as make it so many tokens long."""
        first = opening + self._some(1)
        # The word that begins a text may be several tokens. Each later one is a single token.
        missing = max(length - self._tokens.count(first + ending), 0)
        return " ".join([first, *self._random.choices(self._words, k=missing)]) + ending

    def _some(self, words: int) -> str:
        return " ".join(self._random.choices(self._words, k=words))
