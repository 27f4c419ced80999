"""Finding tokens and passwords, and keeping them out of records, logs and reports."""

import json
import os
import re
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import lru_cache
from itertools import pairwise
from typing import Any, Self
from urllib.parse import quote, unquote

from benchlib.core.settings import Settings, digest, environment, fill, fill_words, label, revived
from benchlib.core.text import printable

MASK = "***"
_SHORTEST_PASSWORD, _SHORTEST_TOKEN = 4, 8
# Nobody chose these for benchlib, so their names are judged loosely and their values must be long enough.
_PASSWORD_VARIABLE = re.compile(r"PASSW(OR)?D|PASSPHRASE|SECRET|(^|_)PASS(_|$)|_PWD$", re.IGNORECASE)
_TOKEN_VARIABLE = re.compile(
    r"(TOKEN|KEY|CREDENTIAL|COOKIE|WEBHOOK)S?(_|\d|$)|(^|_)(AUTH|AUTHORIZATION|PAT|JWT|DSN)(_|$)", re.IGNORECASE
)
# Other names go by their last word, so that `--password-file` and `--max-tokens` tell nothing.
_LAST_WORDS = "password|passwd|passphrase|pass|pwd|secret|token|key|key[_-]id|credentials?|cookie|authorization|auth"
_TELLING = re.compile(rf"(?:{_LAST_WORDS})\d?$")
_PASSWORD = re.compile(r"(passw(or)?d|passphrase|secret|_pwd)\d?$")
_KEY = re.compile(
    r"(api|app|secret|access|account|auth|private|client|license|master|encryption|signing|subscription)_?key(_id)?\d?$"
    r"|(token|credentials?|cookie|authorization|(db|user|admin|proxy|smtp|mail)_pass)\d?$"
)
_SWITCH_OR_WORD_OF_A_MODEL = re.compile(
    r"(^|_)((no|ask|prompt)_[a-z]+"
    r"|(pad|padding|eos|bos|eod|eot|unk|sep|cls|mask|stop|start|end|special|image|max|min|num|per|first|next)_?token)$"
)
# In prose these also head a remark, as in the commit subject "token: speed up the lexer".
_HEADINGS = ("token", "secret", "cookie", "credential", "credentials")
_RANDOM_WORD = re.compile(r"(?=.*\d)(?=.*[A-Za-z])[^/.,\s]{8,}|[^/.\s]{24,}|(?=.*\d)(?=.*[A-Z])(?=.*[a-z])[\w/+=]{24,}")
_SMALL_NUMBER = re.compile(r"\d{1,7}(\.\d+)?")
_NO_VALUE = re.compile(r"|true|false|none|null|[|>][-+\d]{0,2}|\*\*\*.*|\{[\w-]+\}|<.*>|(~|\.\.?)/.*", re.I)
_EXPANSION = re.compile(r"\$[A-Za-z_]\w*|\$\d|\$[{(].*|`.*")
_VARIABLE = re.compile(r"\$\{?([A-Za-z_]\w*)\}?")

_PORT = r"(?:\d{1,5}|\$\w+|\$?\{[\w-]+\})[/?;,]"
# A URL's password, a token in the place of its user, or a password with a slash, which a port and a path are not.
_IN_URL = re.compile(
    r"://(?:[^\s/:@]*:([^\s/]+)|([^\s/:@]{16,})" rf"""|[^\s/:@\["']*:(?!{_PORT})([^\s@"']{{1,256}}(?:@[^\s/"']*)?))@"""
)
_QUOTE = r"""\\?["']"""
_NAME_END = re.compile(rf"(?:(?:{_LAST_WORDS})\d?|-u|-user)(?![\w-])", re.IGNORECASE)
_NAME = re.compile(r"(?<![\w-])[\w-]*\Z")
_FLAG = re.compile(r"-[\w.-]+")
# Any other word that starts with a dash may be the value of the flag before it.
_OPTION = re.compile(r"""(?:--[a-z][a-z\d_.-]*|--|-\w?)(?![^\s"'=,;)\]\\])""")
_ATTACHED_USER = re.compile(rf"""(?<![\w-])-u(?=(?:{_QUOTE})?[^\s"'=:]{{1,64}}:)""")
_LONGEST_NAME = 64
# Names are sought only in so much of another's value, or a log's long line would take quadratic time.
_LONGEST_NESTED = 1024
_ASSIGNED = re.compile(rf"(?:{_QUOTE})?(?:[ \t]*=(?!=)[ \t]*|[ \t]*:(?!:)[ \t]*)")
# A flag's value is the next word, or the next item of a list in YAML or Python.
_NEXT_WORD = re.compile(rf"=|(?:{_QUOTE})?(?:,\s*|\s*\n\s*- +|(?:[ \t]|\\\n)+)(?!(?:{_QUOTE})?{_OPTION.pattern})")
_VALUE = re.compile(r"""\\"(.*?)\\"|"((?:[^"\\\n]|\\.)*)"|'([^'\n]*)'|(?![\[{])([^\s"']*[^\s"',;)\]}`\\])""")
_IN_QUERY = re.compile(r"""([^\s"'&#]+)""")
_HEADER_VALUE = re.compile(r"""(?:[^\s"']|[ \t]+(?=[^\s"']))+?(?=\\?["']|[ \t]*(?:[\r\n]|\Z))""")
_REST_OF_LINE = re.compile(r"[^\r\n]*[^\s]")
_COOKIE = re.compile(r"""[^\s=;"']+=(\\?"[^\s";]*"|[^\s;"'\\]*)""")
_COOKIES = re.compile(rf"{_COOKIE.pattern}(?:;[ \t]*{_COOKIE.pattern})*")
_SCHEME = re.compile(r"(?:bearer|basic|token|digest|negotiate|bot|api-?key|key)(?:\s+|$)", re.IGNORECASE)
_USER_FLAGS = ("-u", "--user", "--proxy-user", "--auth")
# Not a URL, a host with its port, or `1000:1000`. Some services take a key as the user, with no password.
_LOGIN = re.compile(r"(?!(?:\d+|localhost|[\w-]+\.[\w.-]+):\d{1,5}(?:/|$))[^:\s]*:(?!//)(.+)|([^:\s]{16,}):")

_Span = tuple[int, int]

# Carries the secrets of a run's specs to its jobs.
HANDED_OVER = "BENCHLIB_SECRETS"
# A shorter secret is often part of an ordinary word, as `test` is of `pytest`.
_SHORTEST_WITHIN_WORDS = 8


def _spans_in(text: str, name: str = "") -> list[_Span]:
    """Where it holds secrets. `name` is the key or the flag whose value the whole text is."""
    return [span for span in _candidates(text, name) if not _is_no_value(text, *span)]


def _candidates(text: str, name: str) -> list[_Span]:
    found = [match.span(match.lastindex or 0) for match in _IN_URL.finditer(text)]
    flag, equals, _ = text.partition("=")
    values = [(name, 0, len(text), False), *_named_values(text)]
    values += [(flag, len(flag) + 1, len(text), False)] if equals and _FLAG.fullmatch(flag) else []
    for user in _ATTACHED_USER.finditer(text):
        if value := (_VALUE if user.start() else _REST_OF_LINE).match(text, user.end()):
            values.append(("-u", *value.span(value.lastindex or 0), False))
    for key, start, end, is_prose in values:
        if key in _USER_FLAGS and (login := _LOGIN.fullmatch(text, start, end)):
            found.append(login.span(login.lastindex or 0))
            continue
        start = scheme.end() if (scheme := _SCHEME.match(text, start, end)) and _is_header(key) else start
        found += [(start, end)] if _is_secret(key, text[start:end], is_prose) else []
    return sorted(set(found))


def named_texts(value: Any, name: str = "") -> Iterator[tuple[str, str]]:
    """Each text in a value, however nested, with the key or the flag before it."""
    if isinstance(value, dict):
        yield from (pair for key, item in value.items() for pair in named_texts(item, str(key)))
    elif isinstance(value, list):
        yield from (pair for key, item in _named_items(value, name) for pair in named_texts(item, key))
    elif isinstance(value, str):
        yield name, value


def _named_items(items: list[Any], name: str) -> Iterator[tuple[str, Any]]:
    """Each item with the flag before it, or else with the name of the whole list."""
    for before, item in pairwise(["", *items]):
        follows_flag = isinstance(before, str) and _FLAG.fullmatch(before) and not _OPTION.match(str(item))
        yield before if follows_flag else name, item


@lru_cache(4096)
def _secrets_in_text(name: str, text: str) -> tuple[str, ...]:
    found = [text[start:end] for start, end in _spans_in(text, name)]
    return (*found, *map(unquote, found), *(part for value in found for part in _long_parts(value)))


@lru_cache(4096)
def _variables_in_text(name: str, text: str) -> tuple[str, ...]:
    """The names of those that stand where a secret would."""
    return tuple(found[1] for span in _candidates(text, name) if (found := _VARIABLE.fullmatch(text, *span)))


@lru_cache(4096)
def _secrets_in_variable(name: str, value: str) -> tuple[str, ...]:
    found = [secret for secret in _secrets_in_text("", value) if len(secret) >= _SHORTEST_PASSWORD]
    is_password, value = _PASSWORD_VARIABLE.search(name), value.strip()
    if not (is_password or _TOKEN_VARIABLE.search(name)) or _is_path(value):
        return tuple(found)
    is_long = len(value) >= (_SHORTEST_PASSWORD if is_password else _SHORTEST_TOKEN)
    is_harmless = _SMALL_NUMBER.fullmatch(value) or value.lower() in ("true", "false", "none")
    return (*found, *_long_parts(value), *([value] if is_long and not is_harmless else []))


def _long_parts(secret: str) -> list[str]:
    """A key of several lines may be printed line by line, a cookie alone, and a header without its "Bearer"."""
    parts = [line.strip() for line in secret.splitlines()] if "\n" in secret.strip() else []
    parts += [value.strip('\\"') for value in _COOKIE.findall(secret)] if _COOKIES.fullmatch(secret) else []
    words = [word for word in secret.split() if len(word) >= 2 * _SHORTEST_TOKEN]
    return [*words, *(part for part in parts if len(part) >= _SHORTEST_TOKEN)]


def _named_values(text: str) -> Iterator[tuple[str, int, int, bool]]:
    """Each value that follows a name with a telling end: the name, its place, and whether this may be prose."""
    resume = 0
    for end in (match.end() for match in _NAME_END.finditer(text)):
        if end < resume or not (named := _NAME.search(text, max(end - _LONGEST_NAME, 0), end)):
            continue
        name = named[0]
        if not (gap := (_NEXT_WORD if name.startswith("-") else _ASSIGNED).match(text, end)):
            continue
        before, start = text[named.start() - 1 : named.start()], gap.end()
        if _is_header(name) and ":" in gap[0] and (stop := _header_end(text, named, start)):
            yield name, start, stop, False
            resume = stop - _LONGEST_NESTED
            continue
        start = scheme.end() if _is_header(name) and (scheme := _SCHEME.match(text, start)) else start
        if value := (_IN_QUERY if before in ("?", "&") else _VALUE).match(text, start):
            yield name, *value.span(value.lastindex or 0), gap[0].startswith(":")
            resume = value.end() - _LONGEST_NESTED


def _header_end(text: str, name: re.Match[str], start: int) -> int:
    """A header's value may have several words. It is 0 where nothing shows how far they go."""
    before = text[max(name.start() - _LONGEST_NAME, 0) : name.start()].rpartition("\n")[2]
    is_cookie = name[0].lower().endswith("cookie")
    ends = [cookies.end()] if is_cookie and (cookies := _COOKIES.match(text, start)) else [0]
    if (value := _HEADER_VALUE.match(text, start)) and before.endswith(("'", '"')):
        closing = re.compile(rf"\\?{before[-1]}|[\r\n]|\Z").search(text, start)
        ends.append(closing.start() if closing and text[name.end()] == ":" else value.end())
    elif not (is_cookie or before.strip("<> \t")) and _HEADER_VALUE.match(text, start):
        ends += [line.end()] if (line := _REST_OF_LINE.match(text, start)) else []
    return max(ends)


def _is_header(name: str) -> bool:
    return name.lower().endswith(("authorization", "cookie"))


def _is_secret(name: str, value: str, is_prose: bool) -> bool:
    name = re.sub(r"(?<=[a-z])(?=[A-Z])|[\W_]+", "_", name).strip("_").lower()
    if not _TELLING.search(name) or _SWITCH_OR_WORD_OF_A_MODEL.search(name):
        return False
    # `--key` and `--pass` are ordinary flags too, so there the value must look like no word or path.
    if (is_prose and name in _HEADINGS) or not (_PASSWORD.search(name) or _KEY.search(name)):
        return bool(_RANDOM_WORD.fullmatch(value))
    may_be_a_count = name.endswith("token") and not re.search("api|auth|access|secret", name)
    return not (may_be_a_count and _SMALL_NUMBER.fullmatch(value))


def _is_no_value(text: str, start: int, end: int) -> bool:
    if _EXPANSION.fullmatch(value := text[start:end]):
        return not _is_literal(text, start, end)
    return bool(_NO_VALUE.fullmatch(value)) or _is_path(value)


def _is_literal(text: str, start: int, end: int) -> bool:
    """No shell expands what is in single quotes, or an argument of its own, as opposed to a word of a script."""
    before = re.split(r"\s", text[max(start - _LONGEST_NESTED, 0) : start])[-1]
    after = re.split(r"\s", text[end : end + _LONGEST_NESTED])[0]
    is_whole = len(before) == start and end + len(after) == len(text) and not before.endswith('="')
    return is_whole or ("'" in before and "'" in after and not before.endswith('"'))


def _is_path(text: str) -> bool:
    return os.path.isabs(text) and os.path.exists(text)


class Secrets:
    """Masks these values wherever they stand, and any other value that follows a telling name."""

    def __init__(self, values: Iterable[str]) -> None:
        self.values = set(values)
        forms = spellings(secret for secret in self.values if len(secret.strip()) >= _SHORTEST_PASSWORD)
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
            return [self.labelled(item, key) for key, item in _named_items(value, name)]
        if isinstance(value, str):
            return self._replaced(value, name, _label)
        return _label(label(value)) if _spans_in(label(value), name) else value

    def labelled_source(self, text: str, escaped: Mapping[str, str]) -> str:
        """`escaped` has the value of each part of the text with escapes. One that hides a secret so is masked whole."""
        patterns = [Secrets([secret])._pattern for secret in self.values]
        hiding = (
            part
            for part, value in escaped.items()
            for secret in patterns
            if secret.search(value) and not secret.search(part)
        )
        return Secrets([*self.values, *hiding])._replaced(text, "", _label)

    def _replaced(self, text: str, name: str, mask: Callable[[str], str]) -> str:
        cuts = [0]
        for start, end in sorted([*(match.span() for match in self._pattern.finditer(text)), *_spans_in(text, name)]):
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
        found |= {*_secrets_in_text(*pair), *(os.environ.get(name, "") for name in _variables_in_text(*pair))}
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
    return {secret for pair in variables.items() if pair[0] != HANDED_OVER for secret in _secrets_in_variable(*pair)}


def _filled(value: Any, cell: Settings) -> Any:
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return fill_words(value, cell)
    return fill(value, cell) if isinstance(value, str) else value
