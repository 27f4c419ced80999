"""A configuration's settings: one flat mapping with dotted keys, such as `dataset.size`."""

import hashlib
import json
import re
import shlex
from collections.abc import Iterable, Mapping
from typing import Any, Self, TypeVar

from benchlib.core.options import TEXT, Schema

Settings = dict[str, Any]

_T = TypeVar("_T")
_SPELLED = "$number"

# `{name}` in a command, an input or a variable takes the setting of that name.
# Only a bare name counts, so JSON and most code pass through. `{{name}}` gives the braces themselves.
_PLACEHOLDER = re.compile(r"\{\{([A-Za-z_][\w-]*)\}\}|(\$)?\{([A-Za-z_][\w-]*)\}")
# The value of a setting that a spec invents: one word, or a list of words.
WORDS: Schema = {"type": [*TEXT["type"], "array"], "items": TEXT}
# A limit on how deeply users' files nest, since parsing, copying and printing a value all recurse.
DEEPEST = 64
TOO_DEEP = f"it nests more than {DEEPEST} levels deep"
_STRING_OR_BRACKET = re.compile(r'"[^"\\]*(?:\\.[^"\\]*)*"|[\[\]{}]')
# Settings of every kind. They choose the folder that a trial runs in, so no kind receives them.
REVISION, BUILD = "revision", "build"
WRITABLE, UNSHARED = "writable", "unshared"
CHECKOUT_SETTINGS = (REVISION, BUILD, WRITABLE, UNSHARED)
# Names the best way to keep writes private that may be used, for a cluster whose nodes allow less than its front end.
METHOD_VARIABLE = "BENCHLIB_PRIVATE_WRITES"
WORKING_TREE = "working-tree"
PACKAGES = "packages"
# Between two names, as in `git diff`, it stands for the last commit that they share.
FORK_POINT = "..."
# What a record's `observed` says of its revision.
COMMIT, COMMIT_SUBJECT = "commit", "commit_subject"
# The commands that follow a line of commits. Each has a table of its name.
HISTORY, BISECT = "history", "bisect"
# Their second axis, which says what a configuration's rounds were for.
ROUNDS = "rounds"
# The stretches of commits that a bisection judges.
BISECT_PARTS = WHOLE_RANGE, BEFORE, SUSPECT, AFTER = "whole", "before", "suspect", "after"


class SpelledNumber(float):
    """A number that prints as it was typed, so that an option `2.10` serves as a version and as an amount."""

    text: str

    def __new__(cls, text: str) -> Self:
        number = super().__new__(cls, text)
        number.text = text
        return number

    def __getnewargs__(self) -> tuple[Any]:
        return (self.text,)

    def __repr__(self) -> str:
        return self.text


def spelled(text: str) -> dict[str, str]:
    """The JSON form of a SpelledNumber."""
    return {_SPELLED: text}


def revived(value: Any) -> Any:
    """A setting as a plug-in receives it."""
    if isinstance(value, dict):
        if set(value) == {_SPELLED}:
            return SpelledNumber(value[_SPELLED])
        return {key: revived(item) for key, item in value.items()}
    return [revived(item) for item in value] if isinstance(value, list) else value


def label(value: Any) -> str:
    """A setting as tables and reports show it."""
    value = revived(value)
    if value is None:
        return ""
    if isinstance(value, bool):
        return str(value).lower()
    if isinstance(value, list) and all(isinstance(item, str) for item in value):
        return shlex.join(value)
    return str(value)


def as_list(words: str) -> str:
    """Words as a YAML list, for a message to suggest."""
    items = (word if re.fullmatch(r"[\w./=-]+", word) else json.dumps(word) for word in words.split())
    return f"[{', '.join(items)}]"


def caption(labels: Mapping[str, str]) -> str:
    return ", ".join(f"{key}={text}" for key, text in labels.items() if text != "")


def without(labels: Mapping[str, _T], *axes: str) -> dict[str, _T]:
    return {axis: text for axis, text in labels.items() if axis not in axes}


def within(key: str, parent: str) -> bool:
    """Whether `key` is `parent` or one of its options."""
    return key == parent or key.startswith(parent + ".")


def options_of(settings: Settings, parent: str) -> Settings:
    prefix = parent + "."
    return {key.removeprefix(prefix): value for key, value in settings.items() if key.startswith(prefix)}


def substituted(settings: Settings, place: str, other: str) -> Settings:
    """With the component `other`, and its options, in the place of one."""
    kept = {key: value for key, value in settings.items() if not within(key, place)}
    options = {f"{place}.{name}": value for name, value in options_of(settings, other).items()}
    return kept | options | {place: settings[other]}


def texts_in(value: Any) -> list[str]:
    """Every string in a value, however nested, in an order that the order of keys does not change."""
    if isinstance(value, dict):
        return texts_in([value[key] for key in sorted(value)])
    if isinstance(value, list):
        return [text for item in value for text in texts_in(item)]
    return [value] if isinstance(value, str) else []


def digest(value: Any) -> str:
    """A content key: 64 bits of the SHA-256 of sorted JSON."""
    return hashlib.sha256(json.dumps(value, sort_keys=True).encode()).hexdigest()[:16]


def names_in(settings: Mapping[Any, Any]) -> set[str]:
    """Those in `command`, `inputs` and `env`."""
    parts = [value for key, value in settings.items() if key in ("command", "inputs") or key.startswith("env.")]
    return names_among(texts_in(parts), settings)


def names_among(texts: Iterable[str], settings: Mapping[str, Any]) -> set[str]:
    found = (match for text in texts for match in _PLACEHOLDER.findall(text))
    # `${HOME}` is for a shell to expand, unless there is such a setting.
    return {name for _, dollar, name in found if name and (not dollar or settings.get(name) is not None)}


def fill(text: str, settings: Settings) -> str:
    def replacement(match: re.Match[str]) -> str:
        escaped, dollar, name = match.groups()
        if escaped:
            return f"{{{escaped}}}"
        return (dollar or "") + label(settings[name]) if settings.get(name) is not None else match[0]

    return _PLACEHOLDER.sub(replacement, text)


def literal(text: str) -> str:
    """What `fill` turns into this text."""
    return re.sub(r"\{[A-Za-z_][\w-]*\}", r"{\g<0>}", text)


def lists_in(text: str, settings: Settings) -> list[str]:
    """The placeholders in it that stand for several words."""
    names = sorted(names_among([text], settings))
    return [name for name in names if isinstance(settings.get(name), list)]


def fill_words(texts: Iterable[str], settings: Settings) -> list[str]:
    """A placeholder that stands alone, and whose value is a list, gives one word for each item."""
    words: list[str] = []
    for text in texts:
        is_split = lists_in(text, settings) == [name := text[1:-1]]
        words += settings[name] if is_split else [fill(text, settings)]
    return words


def environment(settings: Settings) -> dict[str, str]:
    return {name: fill(value, settings) for name, value in options_of(settings, "env").items()}


def inputs(settings: Settings) -> list[str]:
    return fill_words(settings["inputs"] or [], settings)


def load_json(content: str | bytes, **options: Any) -> Any:
    """As `json.loads`, but what nests too deeply is a JSONDecodeError too."""
    text = content if isinstance(content, str) else content.decode(json.detect_encoding(content), "surrogatepass")
    try:
        value = json.loads(text, **options)
        if not is_too_deep(value):
            return value
    except RecursionError:
        pass
    raise json.JSONDecodeError(TOO_DEEP, text, _place_of_excess(text))


def is_too_deep(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST):
        members = (node.values() if isinstance(node, dict) else node for node in level if _nests(node))
        if not (level := list({id(member): member for own in members for member in own if _nests(member)}.values())):
            return False
    return True


def _nests(value: Any) -> bool:
    return isinstance(value, (dict, list, tuple))


def _place_of_excess(text: str) -> int:
    depth = 0
    for token in _STRING_OR_BRACKET.finditer(text):
        depth += (token[0] in "[{") - (token[0] in "]}")
        if depth > DEEPEST:
            return token.start()
    return 0
