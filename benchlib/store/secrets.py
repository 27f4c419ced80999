"""Keeping tokens and passwords out of records, logs and reports."""

import json
import os
import re
from collections.abc import Iterator, Mapping
from itertools import pairwise
from typing import Any, Self
from urllib.parse import quote, unquote

from benchlib.core.placeholders import environment
from benchlib.core.settings import Settings, digest, texts_in

_MASK = "***"
_PASSWORD_NAME = re.compile(r"PASSW(OR)?D|PASSPHRASE|SECRET|(^|_)PASS(_|$)|_PWD$", re.IGNORECASE)
# These words have harmless uses too, as in SORT_KEY=name, so their values must be longer to count.
_TOKEN_NAME = re.compile(
    r"(TOKEN|KEY|CREDENTIAL|COOKIE|WEBHOOK)S?(_|\d|$)|(^|_)(AUTH|AUTHORIZATION|PAT|JWT|DSN)(_|$)", re.I
)
_SHORTEST_PASSWORD, _SHORTEST_TOKEN = 4, 8
_HARMLESS_VALUE = re.compile(r"true|false|none|\d{1,7}", re.IGNORECASE)
# In a spec `key` and `token` are also ordinary settings, so the value must look like no ordinary word or path.
_RANDOM_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^/.]{8,}|[^/.]{24,}")
# A URL's password, or a token in the place of its user.
_IN_URL = re.compile(r"(?<=://)(?:([^\s/:@]*:)([^\s/]+)|()([^\s/:@]{16,}))(?=@)")


class Secrets:
    """The values of those variables that hold secrets, in the spellings in which programs print them."""

    def __init__(self, *environments: Mapping[str, str]) -> None:
        self.environments = environments
        found = {each for variables in environments for pair in variables.items() for each in _secrets_in(*pair)}
        spellings = {form for each in found for form in (each, quote(each, safe=""), json.dumps(each)[1:-1])}
        self._spellings = sorted(spellings, key=len, reverse=True)

    @classmethod
    def in_spec(cls, *cells: Settings, text: str = "") -> Self:
        """Those under `env`, and any word that follows a telling name, in a setting, an argument or a comment."""
        written = [text, *dict.fromkeys(" ".join([name, *texts_in(cell[name])]) for cell in cells for name in cell)]
        pairs = (pair for each in written for pair in pairwise(re.findall(r"""[^\s:=,"'\[\]{}]+""", each)))
        named = ({name.replace("-", "_"): word} for name, word in pairs if _RANDOM_WORD.fullmatch(word))
        return cls(*map(environment, cells), *named)

    def masked(self, text: str) -> str:
        for secret in self._spellings:
            text = text.replace(secret, _MASK)
        return _IN_URL.sub(lambda found: f"{found[1] or ''}{_MASK}", text)

    def labelled(self, value: Any) -> Any:
        """For what a spec itself holds, however nested. Unlike secrets stay unlike, so that a change still shows."""
        if isinstance(value, dict):
            return {key: self.labelled(item) for key, item in value.items()}
        if isinstance(value, list):
            return list(map(self.labelled, value))
        if not isinstance(value, str):
            return value
        for secret in self._spellings:
            value = value.replace(secret, _label(secret))
        return _IN_URL.sub(lambda found: (found[1] or "") + _label(found[2] or found[4]), value)


def _label(secret: str) -> str:
    return secret if secret.startswith(_MASK) else _MASK + digest(secret)[:4]


def _secrets_in(name: str, value: str) -> Iterator[str]:
    for found in _IN_URL.finditer(value):
        password = found[2] or found[4]
        yield from (each for each in (password, unquote(password)) if len(each) >= _SHORTEST_PASSWORD)
    is_password = _PASSWORD_NAME.search(name)
    if not (is_password or _TOKEN_NAME.search(name)) or (os.path.isabs(value) and os.path.exists(value)):
        return
    # A key of several lines may be printed line by line, and a header without its "Bearer".
    yield from (word for word in value.split() if len(word) >= 2 * _SHORTEST_TOKEN)
    if len(value := value.strip()) >= (_SHORTEST_PASSWORD if is_password else _SHORTEST_TOKEN):
        yield from () if _HARMLESS_VALUE.fullmatch(value) else [value]
