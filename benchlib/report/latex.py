"""Tables in LaTeX that fit an article's page and need no package. One that is too wide or too long goes in parts."""

import math
import re
import textwrap
from collections.abc import Iterator
from typing import NamedTuple

EN_DASH = "\N{EN DASH}"
_ESCAPES = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_ESCAPES |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_ESCAPES |= {char: f"\\{char}" for char in "&%$#_{}"} | {EN_DASH: "--", "μ": "µ"}
# In points: an article's narrowest text, the gap between columns, and what names keep before a table is split.
_PAGE, _GAP, _FOR_NAMES = 345, 7, 80
_MOST_LINES, _LONGEST_WORD = 48, 16
# No character is wider than this in Computer Modern at 8 points.
_WIDTHS = {r"[.,:;'!il]": 2.4, r"[ ()fjrst_-]": 3.4, "[acez]": 3.8, r"[\d\u2013/gov]": 4.3, "[bdhknpquxy]": 4.8}
_WIDTHS |= {"[A-LN-VX-Z=<>+%&#mw]": 7.1, ".": 8.8}


class Column(NamedTuple):
    heading: str
    cells: list[str]
    is_number: bool = False

    @property
    def heading_lines(self) -> list[str]:
        spaced = self.heading.replace("_", "_ ")
        longest = min(max(map(len, spaced.split()), default=1), _LONGEST_WORD)
        return [line.replace("_ ", "_") for line in textwrap.wrap(spaced, max(longest, *map(len, self.cells)))]

    @property
    def width(self) -> float:
        return _GAP + max(map(_width, [*self.heading_lines, *self.cells]))


def latex_table(names: list[Column], groups: list[list[Column]], notes: list[str]) -> str:
    """Every part repeats the names, and a group of columns stays in one part. Each text must be a single line."""
    parts: list[list[Column]] = [[]]
    for group in groups:
        if parts[-1] and _total([*parts[-1], *group]) > _PAGE - min(_total(names), _FOR_NAMES):
            parts.append([])
        parts[-1] += group
    blocks = [block for part in parts for block in _tabulars(names, part)] + [_breakable(note, _PAGE) for note in notes]
    opening = rf"\begingroup\fontsize{{8}}{{10}}\selectfont\setlength{{\tabcolsep}}{{{_GAP / 2}pt}}\raggedright"
    return f"{opening}\n" + "\\par\\medskip\n".join(f"{block}\n" for block in blocks) + "\\par\\endgroup\n"


def _tabulars(names: list[Column], figures: list[Column]) -> Iterator[str]:
    room = _PAGE - _total(figures)
    must_wrap = _total(names) > room
    columns = figures if must_wrap else [*names, *figures]
    layout = "".join("r" if column.is_number else "l" for column in columns)
    cells = [[_heading(column), *map(_escaped, column.cells)] for column in columns]
    lines = 1
    if must_wrap:
        labelled = ([f"{name.heading}={cell}" for cell in name.cells] for name in names)
        texts = list(map(", ".join, zip(*labelled, strict=True))) if names[1:] else names[0].cells
        heading = "configuration" if names[1:] else names[0].heading
        layout = f"p{{{room:.0f}pt}}{layout}"
        cells.insert(0, [rf"\raggedright {_breakable(text, room)}" for text in [heading, *texts]])
        lines = math.ceil(1.5 * max(map(_width, texts)) / room)
    head, *rows = (" & ".join(row) + r" \\" for row in zip(*cells, strict=True))
    most = max(_MOST_LINES // max(lines, 1), 1)
    for start in range(0, len(rows), most):
        body = [head, r"\hline", *rows[start : start + most]]
        yield "\n".join([rf"\begin{{tabular}}{{@{{}}{layout}@{{}}}}", *body, r"\end{tabular}"])


def _heading(column: Column) -> str:
    lines = r"\\".join(map(_escaped, column.heading_lines))
    return rf"\shortstack[{'r' if column.is_number else 'l'}]{{{lines}}}" if column.heading_lines[1:] else lines


def _breakable(text: str, room: float) -> str:
    """LaTeX would not break a path or a command that is wider than its line."""
    words = ([word] if _width(word) < room else re.findall(r"[^/_=,]{0,7}.[/_=,]?", word) for word in text.split())
    return " ".join(r"\allowbreak{}".join(map(_escaped, pieces)) for pieces in words)


def _escaped(text: str) -> str:
    # Two hyphens would join into a dash, and spoil an option's name.
    return text.replace("--", "-\0-").translate(str.maketrans(_ESCAPES | {"\0": "{}"}))


def _total(columns: list[Column]) -> float:
    return sum(column.width for column in columns)


def _width(text: str) -> float:
    return sum(next(width for chars, width in _WIDTHS.items() if re.match(chars, char)) for char in text)
