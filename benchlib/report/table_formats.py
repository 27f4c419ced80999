"""A table of text as CSV, Markdown or LaTeX. Users' words stay text in each."""

import re
from collections.abc import Callable
from typing import NamedTuple

from benchlib.core.terminal import printable
from benchlib.results.csv_files import csv_text

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {each: f"\\{each}" for each in "&%$#_{}"}


class TextTable(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    # For each column.
    is_number: list[bool]


def _one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def markdown_text(text: str) -> str:
    return _escaped(_one_line(text))


def _escaped(text: str) -> str:
    # After an @ or a #, GitHub would call a person or an issue.
    escaped = re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", text)
    return re.sub(r"[@#]", "\\g<0>&#8203;", escaped)


def markdown_prose(text: str) -> str:
    """What stands in backticks is shown as code, unless it could end a table's cell."""
    parts = re.split(r"(`[^`|\\]+`)", _one_line(text))
    return "".join(part if place % 2 else _escaped(part) for place, part in enumerate(parts))


def as_markdown(sheet: TextTable) -> str:
    rule = ["---:" if is_number else "---" for is_number in sheet.is_number]
    writers = [markdown_prose if each == "note" else markdown_text for each in sheet.headings]
    heading, *rows = (
        [write(cell) for write, cell in zip(writers, row, strict=True)] for row in [sheet.headings, *sheet.rows]
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, rule, *rows])


def as_latex(sheet: TextTable) -> str:
    table = str.maketrans(_LATEX)
    heading, *rows = (
        " & ".join(_one_line(cell).translate(table) for cell in row) + r" \\" for row in [sheet.headings, *sheet.rows]
    )
    columns = "".join("r" if is_number else "l" for is_number in sheet.is_number)
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", heading, r"\hline", *rows, r"\end{tabular}", ""])


def as_csv(sheet: TextTable) -> str:
    plain = (
        [cell.replace(",", "") if is_number else cell for cell, is_number in zip(row, sheet.is_number, strict=True)]
        for row in sheet.rows
    )
    return csv_text([sheet.headings, *plain])


# By name: the file's ending, and the writer.
FORMS: dict[str, tuple[str, Callable[[TextTable], str]]] = {
    "csv": ("csv", as_csv),
    "markdown": ("md", as_markdown),
    "latex": ("tex", as_latex),
}
