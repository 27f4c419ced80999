"""A table of text as CSV, Markdown or LaTeX. Users' words stay text in each."""

import re
from collections.abc import Callable
from typing import NamedTuple

from benchlib.core.terminal import printable
from benchlib.results.csv_files import csv_text

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {char: f"\\{char}" for char in "&%$#_{}"}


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


def as_markdown(table: TextTable) -> str:
    rule = ["---:" if is_number else "---" for is_number in table.is_number]
    writers = [markdown_prose if title == "note" else markdown_text for title in table.headings]
    heading, *rows = (
        [write(cell) for write, cell in zip(writers, row, strict=True)] for row in [table.headings, *table.rows]
    )
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, rule, *rows])


def as_latex(text_table: TextTable) -> str:
    table = str.maketrans(_LATEX)
    heading, *rows = (
        " & ".join(_one_line(cell).translate(table) for cell in row) + r" \\"
        for row in [text_table.headings, *text_table.rows]
    )
    columns = "".join("r" if is_number else "l" for is_number in text_table.is_number)
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", heading, r"\hline", *rows, r"\end{tabular}", ""])


def as_csv(table: TextTable) -> str:
    plain = (
        [cell.replace(",", "") if is_number else cell for cell, is_number in zip(row, table.is_number, strict=True)]
        for row in table.rows
    )
    return csv_text([table.headings, *plain])


# By name: the file's ending, and the writer.
FORMS: dict[str, tuple[str, Callable[[TextTable], str]]] = {
    "csv": ("csv", as_csv),
    "markdown": ("md", as_markdown),
    "latex": ("tex", as_latex),
}
