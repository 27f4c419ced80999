"""The model's tokenizer, with which prompts get their length and the server's counts are checked."""

import os
import re

from tokenizers import Tokenizer

from benchlib.core.contracts import Failure
from benchlib.core.tasks import Task
from benchlib.store.inputs import locate

# A vocabulary begins with its most common tokens.
_COMMON_TOKENS = 8000
_FEWEST_WORDS = 200


class Tokens:
    def __init__(self, task: Task) -> None:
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
