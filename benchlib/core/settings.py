"""A configuration's settings: one flat mapping with dotted keys, such as `dataset.size`."""

import hashlib
import json
import re
import shlex
from collections.abc import Mapping
from typing import Any, Self, TypeVar

Settings = dict[str, Any]

_T = TypeVar("_T")
_SPELLED = "$number"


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
