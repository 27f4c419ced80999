"""Numbers as programs print them, in any country."""

import re
from collections.abc import Iterable

# No country writes its decimals after one of these. The last stands for such a space in another encoding.
SPACERS = " _'\u2019\u00a0\u2009\u202f\ufffd"
_MARKS = {"point": (".", ","), "comma": (",", ".")}


def _grammar(decimal: str, other: str) -> re.Pattern[str]:
    # India's groups have two digits, but for the last.
    grouped = rf"[1-9]\d{{0,2}}(?P<gap>[{other}{SPACERS}])(?:(?:\d{{3}}(?P=gap))*|(?:\d\d(?P=gap))*)\d{{3}}"
    fraction = rf"[{decimal}]\d+"
    return re.compile(rf"[-+]?(?:{grouped}(?:{fraction})?|(?:\d+(?:{fraction})?|{fraction})(?:[eE][-+]?\d+)?)")


_GRAMMARS = {name: _grammar(*marks) for name, marks in _MARKS.items()}


def readings(text: str) -> dict[str, float]:
    """Its value under each decimal mark with which it is a number."""
    text, found = text.replace("\u2212", "-"), {}
    for name, (decimal, other) in _MARKS.items():
        if _GRAMMARS[name].fullmatch(text):
            found[name] = float(re.sub(f"[{other}{SPACERS}]", "", text).replace(decimal, "."))
    return found


def decimal_mark(texts: Iterable[str]) -> str | None:
    """The one that these numbers show, if they show one and only one."""
    shown = {name for text in texts if len(found := readings(text)) == 1 for name in found}
    return shown.pop() if len(shown) == 1 else None
