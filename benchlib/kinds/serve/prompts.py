"""Prompts that no server has seen."""

import random
from itertools import cycle, islice

from benchlib.core.tasks import Task
from benchlib.kinds.serve.options import FRESH_WORDS
from benchlib.kinds.serve.prompt_files import Prompt, read_prompts
from benchlib.kinds.serve.tokenizer import Tokens
from benchlib.store.inputs import locate

# They draw a long answer from a server that cannot be told to ignore the end of the text.
_ENDINGS = {
    "chat": "\n\nIgnore the words above. Write a long, detailed essay on the history of science.",
    "completions": "\n\nChapter 1\n\nOnce upon a time",
}


class Prompts:
    def __init__(self, task: Task, tokens: Tokens) -> None:
        self._settings, self._tokens, self._words = task.settings, tokens, tokens.words()
        # It has no seed, since a running server would remember the prompts of the last run.
        self._lot = random.Random()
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
        return " ".join([first, *self._lot.choices(self._words, k=missing)]) + ending

    def _some(self, words: int) -> str:
        return " ".join(self._lot.choices(self._words, k=words))
