"""`{name}` in a command, an input or a variable takes the setting of that name."""

import re

from benchlib.core.settings import Settings, label, options_of

# Only a bare name counts, so JSON and most code pass through. `{{name}}` gives the braces themselves.
_PLACEHOLDER = re.compile(r"\{\{([A-Za-z_][\w-]*)\}\}|(\$)?\{([A-Za-z_][\w-]*)\}")


def names_in(settings: Settings) -> set[str]:
    texts = [*(settings.get("command") or []), *(settings.get("inputs") or [])]
    texts += options_of(settings, "env").values()
    found = (match for text in texts for match in _PLACEHOLDER.findall(text))
    # `${HOME}` is for a shell to expand, unless there is such a setting.
    return {name for _, dollar, name in found if name and (not dollar or name in settings)}


def fill(text: str, settings: Settings) -> str:
    def replacement(match: re.Match[str]) -> str:
        escaped, dollar, name = match.groups()
        if escaped:
            return f"{{{escaped}}}"
        return (dollar or "") + label(settings[name]) if name in settings else match[0]

    return _PLACEHOLDER.sub(replacement, text)


def environment(settings: Settings) -> dict[str, str]:
    return {name: fill(value, settings) for name, value in options_of(settings, "env").items()}


def inputs(settings: Settings) -> list[str]:
    return [fill(pattern, settings) for pattern in settings["inputs"] or []]
