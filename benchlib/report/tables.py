"""A spec's main table as CSV, Markdown or LaTeX, and its answer for a pull request or a notebook.

Users' words stay text in each.
"""

import re
from collections.abc import Iterator
from html import escape
from itertools import accumulate
from pathlib import Path
from typing import Any, NamedTuple

from benchlib.core.settings import COMMIT, COMMIT_SUBJECT, REVISION, caption
from benchlib.core.stats import Estimate
from benchlib.core.text import printable
from benchlib.core.traits import Race
from benchlib.report import suites
from benchlib.report.answer import answer, explanation, recommendation, watched, watched_verdict
from benchlib.report.causes import terminal_lines, told
from benchlib.report.caveats import caveat_sentences
from benchlib.report.findings import Findings, Result
from benchlib.report.latex import EN_DASH, Column, latex_table
from benchlib.report.wording import figure, unit, when
from benchlib.results.csv_files import csv_text
from benchlib.results.summary import MLPERF_SCORE

# With their files' endings.
FORMS = {"csv": "csv", "markdown": "md", "latex": "tex"}
_SHORT_HASH, _MOST_COMMITS = 7, 12
_MOST_ROWS, _MOST_WARNINGS = 40, 12
# GitHub takes comments of up to 65,536.
_MOST_CHARACTERS = 30_000
# Notebooks would read what stands between dollar signs as mathematics.
_CLASSES = "tex2jax_ignore mathjax_ignore"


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


def _csv(findings: Findings) -> str:
    table = headline_table_of(findings)
    plain = (
        [cell.replace(",", "") if is_number else cell for cell, is_number in zip(row, table.is_number, strict=True)]
        for row in table.rows
    )
    return csv_text([table.headings, *plain])


def _markdown_page(findings: Findings) -> str:
    """The verdict comes first, and all that undermines it stands above the table."""
    advice, of_watched = recommendation(findings), list(watched(findings))
    said = [line for line in explanation(findings) if line not in of_watched]
    warnings = caveat_sentences(findings)
    if findings.is_suite and (more := len(warnings) - _MOST_WARNINGS) > 0:
        warnings = [*warnings[:_MOST_WARNINGS], f"The report has {more:,} more."]
    verdict = advice or said[:1] or warnings[:1]
    blocks = [
        f"## Benchmark: {markdown_text(findings.name)}",
        *(f"**{markdown_prose(line)}**" for line in verdict),
        *(markdown_prose(line) for line in said if line not in verdict),
        *_causes(findings),
        *_section("Watched metrics", [markdown_prose(line) for line in of_watched]),
        *_section("Warnings and notes", [markdown_prose(line) for line in warnings if line not in verdict]),
        "### Figures",
        *(_of_suite(findings) if findings.is_suite else [as_markdown(headline_table_of(findings)).rstrip("\n")]),
        *_section("What was measured", [*_commits(findings), *_circumstances(findings)]),
    ]
    return "\n\n".join(blocks) + "\n"


def _causes(findings: Findings) -> Iterator[str]:
    for place, (heading, lines, remarks, _) in enumerate(told(findings)):
        yield from ["### Causes"] * (not place)
        yield markdown_prose(heading)
        if lines:
            table = TextTable(["size", "95% interval", "where"], list(map(list, lines)), [True, False, False])
            yield as_markdown(table).rstrip("\n")
        yield from map(markdown_prose, remarks)


def _of_suite(findings: Findings) -> Iterator[str]:
    """The gravest rows, and more of them folded away, as far as a comment on a pull request has room."""
    lines, count = suites.lines(findings), min(len(suites.remarkable(findings)), _MOST_ROWS)
    headings, rows, is_number = suites.table(findings, lines)
    fitting = sum(size < _MOST_CHARACTERS for size in accumulate(len(markdown_text(" | ".join(row))) for row in rows))
    first, folded = rows[: min(count, fitting)], rows[min(count, fitting) : fitting]
    if first:
        yield as_markdown(TextTable(headings, first, is_number)).rstrip("\n")
    if folded:
        yield f"<details><summary>{len(folded):,}{' more' * bool(first)} of {len(rows):,} rows</summary>"
        yield from (as_markdown(TextTable(headings, folded, is_number)).rstrip("\n"), "</details>")
    if rows[fitting:]:
        yield f"The other {len(rows) - fitting:,} are in the report, and in `summary.csv`."


def _section(title: str, items: list[str]) -> list[str]:
    return [f"### {title}", "\n".join(f"- {item}" for item in items)] if items else []


def _commits(findings: Findings) -> list[str]:
    lines = list(dict.fromkeys(_commit(findings, result) for result in findings.results if result.commit))
    return lines[:_MOST_COMMITS] + [f"And {len(lines) - _MOST_COMMITS} more commits."] * (len(lines) > _MOST_COMMITS)


def _commit(findings: Findings, result: Result) -> str:
    role, comparison = "Commit", findings.comparison
    if comparison and comparison.axis == REVISION and not findings.manifest.route:
        role = "Baseline" if result.labels[REVISION] == comparison.baseline else "Compared"
    commit, has_changes, _ = result.commit[COMMIT].partition("+")
    named = f"{role}: `{commit[:_SHORT_HASH]}` {markdown_text(result.commit[COMMIT_SUBJECT])}".rstrip()
    return f"{named}, with uncommitted changes" if has_changes else named


def _circumstances(findings: Findings) -> Iterator[str]:
    yield from dict.fromkeys(f"Machine: {markdown_text(_described(machine))}" for machine in findings.manifest.machines)
    yield f"Measured {when(findings)}, with benchlib {markdown_text(findings.versions['benchlib'])}."


def _described(machine: dict[str, Any]) -> str:
    """Without the host's name, since the page may be public."""
    cores = f"{machine['cores']} core{'s' * (machine['cores'] != 1)} of {machine['cpu']}"
    return ", ".join([cores, f"{machine['memory_gib']} GiB", *machine["gpus"], machine["system"]])


def table_file(findings: Findings, form: str) -> tuple[str, str]:
    """Its name and text. Markdown is read on its own, so it has the whole answer above the table."""
    write = {"csv": _csv, "markdown": _markdown_page, "latex": _latex}[form]
    return f"{findings.name}.{FORMS[form]}", write(findings)


def _latex(findings: Findings) -> str:
    """An interval takes one column, and the notes stand below."""
    results = findings.results

    def words(heading: str, cells: list[str]) -> Column:
        return Column(_one_line(heading), list(map(_one_line, cells)))

    def numbers(heading: str, cells: list[str]) -> Column:
        return Column(_one_line(heading), cells, is_number=True)

    def estimates(heading: str, found: list[Estimate | None]) -> list[Column]:
        ends = [[figure(end, 4) for end in estimate[1:] if end is not None] if estimate else [] for estimate in found]
        spans = [(" to " if "-" in "".join(pair) else EN_DASH).join(pair) for pair in ends]
        return [numbers(heading, [figure(estimate, 4) for estimate in found]), numbers("95% interval", spans)]

    trials = numbers("trials", [str(result.row.n) for result in results])
    groups = [[trials, *estimates(unit(findings), [result.row.value for result in results])]]
    if findings.comparison:
        verdicts = words("verdict", [result.verdict for result in results])
        groups.append([*estimates("ratio", [result.row.ratio for result in results]), verdicts])
    if findings.traits.race == Race.TO_QUALITY:
        groups.append([numbers("MLPerf score", [mlperf_score(result, 4) for result in results])])
    for metric in findings.watched:
        verdicts = words(f"{metric} verdict", [watched_verdict(result, metric) for result in results])
        groups.append([numbers(metric, [figure(result.typical(metric), 4) for result in results]), verdicts])
    notes = _notes(findings)
    marks = {note: f"({place})" for place, note in enumerate(dict.fromkeys(filter(None, notes)), 1)}
    groups[-1] += [words("note", [marks.get(note, "") for note in notes])] if marks else []
    below = [f"{mark} {_one_line(note)}" for note, mark in marks.items()]
    return latex_table([words(*column) for column in _names(findings)], groups, below)


def _names(findings: Findings) -> list[tuple[str, list[str]]]:
    columns = [(axis, [result.labels[axis] for result in findings.results]) for axis in findings.axes]
    if findings.manifest.tuning:
        columns.append(("settings", [caption(result.choice) for result in findings.results]))
    return columns


def _notes(findings: Findings) -> list[str]:
    smoke = "a smoke run's numbers mean nothing" if findings.manifest.smoke else ""
    return [smoke or result.row.note for result in findings.results]


def mlperf_score(result: Result, digits: int = 3) -> str:
    return figure(result.typical(MLPERF_SCORE), digits) or ("invalid" if result.misses > 1 else "")


def headline_table_of(findings: Findings) -> TextTable:
    results, texts = findings.results, _names(findings)
    estimates = {(unit(findings), "95% low", "95% high"): [result.row.value for result in results]}
    if findings.comparison:
        estimates["ratio", "ratio low", "ratio high"] = [result.row.ratio for result in results]
    numbers = [("trials", [str(result.row.n) for result in results])]
    for headings, found in estimates.items():
        for part, heading in enumerate(headings):
            numbers.append((heading, [figure(value[part], 4) if value else "" for value in found]))
    if findings.traits.race == Race.TO_QUALITY:
        numbers.append(("MLPerf score", [mlperf_score(result, 4) for result in results]))
    numbers += [(metric, [figure(result.typical(metric), 4) for result in results]) for metric in findings.watched]
    words = [("verdict", [result.verdict for result in results])]
    words += [(f"{name} verdict", [watched_verdict(result, name) for result in results]) for name in findings.watched]
    words += [("note", _notes(findings))]
    words = [(heading, cells) for heading, cells in words if any(cells)]
    columns = [*texts, *numbers, *words]
    is_number = [False] * len(texts) + [True] * len(numbers) + [False] * len(words)
    rows = zip(*(cells for _, cells in columns), strict=True)
    return TextTable([heading for heading, _ in columns], list(map(list, rows)), is_number)


def fragment(findings: Findings, report: Path) -> str:
    """For a notebook: HTML with no script."""
    table = headline_table_of(findings)
    # The answer has every note in it.
    shown = [place for place, heading in enumerate(table.headings) if place < len(findings.axes) or heading != "note"]

    def row(cells: list[str], tag: str) -> str:
        aligns = ("right" if table.is_number[place] else "left" for place in shown)
        texts = (escape(cells[place]) for place in shown)
        parts = (f'<{tag} style="text-align: {to}">{text}</{tag}>' for to, text in zip(aligns, texts, strict=True))
        return f"<tr>{''.join(parts)}</tr>"

    more = len(table.rows) - _MOST_ROWS
    advice = recommendation(findings)
    said = [*answer(findings)[len(advice) :], *([f"The table leaves out {more:,} more rows."] if more > 0 else [])]
    causes = "\n".join(printable(line) for line, _ in terminal_lines(findings))
    return "\n".join(
        [
            f'<div class="{_CLASSES}">',
            *(f"<p><b>{escape(sentence)}</b></p>" for sentence in advice),
            f"<table><thead>{row(table.headings, 'th')}</thead><tbody>",
            *(row(cells, "td") for cells in table.rows[:_MOST_ROWS]),
            "</tbody></table>",
            *(f"<p>{escape(sentence)}</p>" for sentence in said),
            *([f"<pre>{escape(causes.strip())}</pre>"] if causes else []),
            f"<p>Report: <code>{escape(str(report))}</code></p>",
            "</div>",
        ]
    )
