"""A spec's answer and main table as a notebook shows them: a fragment of HTML with no script."""

from html import escape
from pathlib import Path

from benchlib.report.answer import answer, recommendation
from benchlib.report.findings import Findings
from benchlib.report.tables import headline_table_of

_MOST_ROWS = 40
# Notebooks would read what stands between dollar signs as mathematics.
_CLASSES = "tex2jax_ignore mathjax_ignore"


def fragment(findings: Findings, report: Path) -> str:
    table = headline_table_of(findings)
    # The answer has every note in it.
    shown = [place for place, heading in enumerate(table.headings) if place < len(findings.axes) or heading != "note"]

    def row(cells: list[str], tag: str) -> str:
        sides = ("right" if table.is_number[place] else "left" for place in shown)
        texts = (escape(cells[place]) for place in shown)
        parts = (f'<{tag} style="text-align: {side}">{text}</{tag}>' for side, text in zip(sides, texts, strict=True))
        return f"<tr>{''.join(parts)}</tr>"

    more = len(table.rows) - _MOST_ROWS
    advice = recommendation(findings)
    said = [*answer(findings)[len(advice) :], *([f"The table leaves out {more:,} more rows."] if more > 0 else [])]
    return "\n".join(
        [
            f'<div class="{_CLASSES}">',
            *(f"<p><b>{escape(sentence)}</b></p>" for sentence in advice),
            f"<table><thead>{row(table.headings, 'th')}</thead><tbody>",
            *(row(cells, "td") for cells in table.rows[:_MOST_ROWS]),
            "</tbody></table>",
            *(f"<p>{escape(sentence)}</p>" for sentence in said),
            f"<p>Report: <code>{escape(str(report))}</code></p>",
            "</div>",
        ]
    )
