"""A table of text as CSV, Markdown or LaTeX. Users' words stay text in each."""

import re
from collections.abc import Callable
from typing import NamedTuple

from benchlib.results.sheets import sheet_text

_LATEX = {"\\": r"\textbackslash{}", "~": r"\textasciitilde{}", "^": r"\textasciicircum{}"}
_LATEX |= {"<": r"\textless{}", ">": r"\textgreater{}", "|": r"\textbar{}", "[": "{[}", "]": "{]}", "*": "{*}"}
_LATEX |= {each: f"\\{each}" for each in "&%$#_{}"}


class Sheet(NamedTuple):
    headings: list[str]
    rows: list[list[str]]
    # For each column.
    is_number: list[bool]


def markdown_text(text: str) -> str:
    # After an @ or a #, GitHub would call a person or an issue.
    escaped = re.sub(r"[\\`*\[\]<>|~&$]|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", " ".join(text.split()))
    return re.sub(r"[@#]", "\\g<0>&#8203;", escaped)


def as_markdown(sheet: Sheet) -> str:
    rule = ["---:" if is_number else "---" for is_number in sheet.is_number]
    heading, *rows = ([*map(markdown_text, row)] for row in [sheet.headings, *sheet.rows])
    return "".join(f"| {' | '.join(row)} |\n" for row in [heading, rule, *rows])


def as_latex(sheet: Sheet) -> str:
    table = str.maketrans(_LATEX)
    heading, *rows = (
        " & ".join(" ".join(cell.split()).translate(table) for cell in row) + r" \\"
        for row in [sheet.headings, *sheet.rows]
    )
    columns = "".join("r" if is_number else "l" for is_number in sheet.is_number)
    return "\n".join([rf"\begin{{tabular}}{{{columns}}}", heading, r"\hline", *rows, r"\end{tabular}", ""])


def as_csv(sheet: Sheet) -> str:
    plain = (
        [cell.replace(",", "") if is_number else cell for cell, is_number in zip(row, sheet.is_number, strict=True)]
        for row in sheet.rows
    )
    return sheet_text([sheet.headings, *plain])


# By name: the file's ending, and the writer.
FORMS: dict[str, tuple[str, Callable[[Sheet], str]]] = {
    "csv": ("csv", as_csv),
    "markdown": ("md", as_markdown),
    "latex": ("tex", as_latex),
}
