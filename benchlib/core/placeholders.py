"""`{name}` in a command, an input or a variable takes the setting of that name."""

import re
from collections.abc import Iterable, Mapping
from typing import Any

from benchlib.core.options import TEXT, Schema
from benchlib.core.settings import Settings, label, options_of, texts_in

# Only a bare name counts, so JSON and most code pass through. `{{name}}` gives the braces themselves.
_PLACEHOLDER = re.compile(r"\{\{([A-Za-z_][\w-]*)\}\}|(\$)?\{([A-Za-z_][\w-]*)\}")
# The value of a setting that a spec invents: one word, or a list of words.
WORDS: Schema = {"type": [*TEXT["type"], "array"], "items": TEXT}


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
