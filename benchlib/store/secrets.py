"""Keeping tokens and passwords out of records, logs and reports."""

import json
import os
import re
from collections.abc import Callable, Iterable, Mapping
from itertools import pairwise
from typing import Any, Self
from urllib.parse import quote

from benchlib.core.settings import Settings, digest, environment, fill, fill_words, label, revived
from benchlib.core.text import printable
from benchlib.store.secret_names import (
    MASK,
    SHORTEST_PASSWORD,
    named_items,
    named_texts,
    secrets_in_text,
    secrets_in_variable,
    spans_in,
    variables_in_text,
)

# Carries the secrets of a run's specs to its jobs.
HANDED_OVER = "BENCHLIB_SECRETS"
# A shorter secret is often part of an ordinary word, as `test` is of `pytest`.
_SHORTEST_WITHIN_WORDS = 8


class Secrets:
    """Masks these values wherever they stand, and any other value that follows a telling name."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = set(values)
        forms = spellings(secret for secret in self.values if len(secret.strip()) >= SHORTEST_PASSWORD)
        self._pattern = re.compile("|".join(map(_pattern, forms)) or "(?!)")

    @classmethod
    def known(cls, *more: str, settings: Settings | None = None) -> Self:
        """With the inherited ones, those of the run's specs, and those of a trial's settings."""
        own = secrets_of_spec([settings], None) if settings else []
        return cls([*more, *own, *handed_over(), *secrets_in_variables(os.environ)])

    def masked(self, text: str) -> str:
        return self._replaced(text, "", lambda _: MASK)

    def labelled(self, value: Any, name: str = "") -> Any:
        """For what a spec itself holds, however nested. Unlike secrets stay unlike, so that a change still shows."""
        if isinstance(value, dict) and not isinstance(revived(value), float):
            return {key: self.labelled(item, key) for key, item in value.items()}
        if isinstance(value, list):
            return [self.labelled(item, key) for key, item in named_items(value, name)]
        if isinstance(value, str):
            return self._replaced(value, name, _label)
        return _label(label(value)) if spans_in(label(value), name) else value

    def labelled_source(self, text: str, escaped: Mapping[str, str]) -> str:
        """`escaped` has the value of each part of the text with escapes. One that hides a secret so is masked whole."""
        patterns = [Secrets([secret])._pattern for secret in self.values]
        hiding = (
            part for part, value in escaped.items() for one in patterns if one.search(value) and not one.search(part)
        )
        return Secrets([*self.values, *hiding])._replaced(text, "", _label)

    def _replaced(self, text: str, name: str, mask: Callable[[str], str]) -> str:
        cuts = [0]
        for start, end in sorted([*(match.span() for match in self._pattern.finditer(text)), *spans_in(text, name)]):
            if start < cuts[-1]:
                cuts[-1] = max(cuts[-1], end)
            else:
                cuts += [start, end]
        parts = (text[start:end] for start, end in pairwise([*cuts, len(text)]))
        return "".join(mask(part) if place % 2 else part for place, part in enumerate(parts))


def shown_error(error: Exception) -> str:
    """It may quote a spec, and end up in a public log."""
    return printable(Secrets.known().masked(str(error)), kept="\n")


def secrets_of_spec(cells: Iterable[Settings], document: Any) -> list[str]:
    """Those that it names, and the inherited ones that it holds. `document` also has what no cell uses."""
    found, texts = set(), set(named_texts(document))
    for cell in cells:
        texts.update(named_texts({name: _filled(value, cell) for name, value in cell.items()}))
        found |= secrets_in_variables(environment(cell))
    for pair in texts:
        found |= {*secrets_in_text(*pair), *(os.environ.get(name, "") for name in variables_in_text(*pair))}
    written = "\n".join(text for _, text in texts)
    found |= {
        secret for secret in secrets_in_variables(os.environ) if any(form in written for form in spellings([secret]))
    }
    return sorted(found - {""})


def hand_over(secrets: Iterable[str]) -> None:
    os.environ[HANDED_OVER] = json.dumps(sorted(set(secrets)))


def handed_over() -> list[str]:
    return list(json.loads(os.environ.get(HANDED_OVER, "[]")))


def spellings(secrets: Iterable[str]) -> list[str]:
    """As URLs, JSON, Python, YAML and shells write them, the longest first."""
    forms = set()
    for secret in secrets:
        forms |= {secret, quote(secret, safe="", errors="replace"), json.dumps(secret)[1:-1], repr(secret)[1:-1]}
        forms |= {secret.replace("'", "''"), secret.replace("'", "'\"'\"'"), secret.replace("\\", "") or secret}
    return sorted(forms, key=lambda form: (-len(form), form))


def _pattern(form: str) -> str:
    # YAML indents and folds the lines of a value.
    text = r"\s+".join(map(re.escape, form.split())) or "(?!)"
    # A colour code ends in a letter.
    return text if len(form) >= _SHORTEST_WITHIN_WORDS else rf"(?:(?<![^\W_])|(?<=\dm)|(?<=-\w)){text}(?![^\W_])"


def _label(secret: str) -> str:
    return MASK + digest(secret)[:4]


def secrets_in_variables(variables: Mapping[str, str]) -> set[str]:
    return {secret for pair in variables.items() if pair[0] != HANDED_OVER for secret in secrets_in_variable(*pair)}


def _filled(value: Any, cell: Settings) -> Any:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return fill_words(value, cell)
    return fill(value, cell) if isinstance(value, str) else value
