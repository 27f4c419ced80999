"""Characters that a page or a word processor puts in the place of spaces and quotes. YAML reads them as letters."""

import re
from collections.abc import Iterator

from benchlib.core.settings import Settings, texts_in

_SPACE = "[\u00a0\u2000-\u200b\u202f\u3000]"
_QUOTE = "[\u2018\u2019\u201a\u201c\u201d\u201e]"
_CAUSES = {
    re.compile(_SPACE): "no-break spaces, as text pasted from a page does; retype them as plain spaces",
    # Within a word it is an apostrophe.
    re.compile(
        rf"(?<!\w){_QUOTE}|{_QUOTE}(?!\w)"
    ): "curly quotes, as text pasted from a page does; retype them as plain ones",
}


def pasted_lines(text: str) -> Iterator[tuple[int, str]]:
    """For a spec that has a problem: the first line with each sort, outside comments."""
    lines = [re.split(r"(?:^| )#", line)[0] for line in text.split("\n")]
    for pattern, cause in _CAUSES.items():
        if numbers := [number for number, line in enumerate(lines, 1) if pattern.search(line)]:
            others = f", like {len(numbers) - 1} more," if numbers[1:] else ""
            yield numbers[0], f"this line{others} holds {cause}"


def pasted_texts(settings: Settings) -> Iterator[str]:
    """For a valid spec, whose program would get them as they are."""
    for name, value in settings.items():
        for pattern, cause in _CAUSES.items():
            if any(map(pattern.search, texts_in(value))):
                yield f"`{name}` holds {cause}, unless they are meant"
