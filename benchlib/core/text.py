"""Text for people: made safe for a terminal, and with a suggestion for a misspelt name."""

import difflib
import re
from collections.abc import Iterable

_TO_LINE_START = re.compile(r"\x1b\[[01]?G|\x08+")
# Colours and cursor movements; titles and links; choices of a character set.
_ESCAPE = re.compile(r"\x1b(\[[0-?]*[ -/]*[@-~]|\][^\x07\x1b]*(\x07|\x1b\\)|[ -/]*[0-~])")
_CONTROL = re.compile(r"[\x00-\x1f\x7f-\x9f\ud800-\udfff]")


def printable(text: str, kept: str = "") -> str:
    """Labels and reasons come from users and their programs, and must not steer the terminal, but for `kept`."""
    return _CONTROL.sub(lambda found: found[0] if found[0] in kept else ascii(found[0])[1:-1], text)


def plain_text(text: str) -> str:
    """Any way to draw a line again becomes a carriage return."""
    return _ESCAPE.sub("", _TO_LINE_START.sub("\r", text))


def did_you_mean(word: str, known: Iterable[str], cutoff: float = 0.6) -> str:
    """Asks after the closest known name, in any letter case. It is empty if none is close."""
    names = {name.lower(): name for name in known}
    close = difflib.get_close_matches(word.lower(), names, n=1, cutoff=cutoff)
    return f"did you mean {names[close[0]]}?" if close else ""
