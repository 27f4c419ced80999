"""A spec's main table, for a paper or a pull request."""

from benchlib.core.settings import caption
from benchlib.core.traits import Race
from benchlib.report.findings import Findings, Result
from benchlib.report.pull_request import markdown_page
from benchlib.report.table_formats import FORMS, TextTable
from benchlib.report.watched import watched_verdict
from benchlib.report.wording import figure, unit
from benchlib.results.summary import MLPERF_SCORE


def table_file(findings: Findings, form: str) -> tuple[str, str]:
    """Its name and text. Markdown is read on its own, so it has the whole answer above the table."""
    ending, write = FORMS[form]
    table = write(headline_table_of(findings))
    return f"{findings.name}.{ending}", markdown_page(findings, table) if form == "markdown" else table


def mlperf_score(result: Result, digits: int = 3) -> str:
    return figure(result.typical(MLPERF_SCORE), digits) or ("invalid" if result.misses > 1 else "")


def headline_table_of(findings: Findings) -> TextTable:
    results = findings.results
    texts = [(axis, [result.labels[axis] for result in results]) for axis in findings.axes]
    if findings.manifest.tuning:
        texts.append(("settings", [caption(result.choice) for result in results]))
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
    smoke = "a smoke run's numbers mean nothing" if findings.manifest.smoke else ""
    words = [("verdict", [result.verdict for result in results])]
    words += [(f"{name} verdict", [watched_verdict(result, name) for result in results]) for name in findings.watched]
    words += [("note", [smoke or result.row.note for result in results])]
    words = [(heading, cells) for heading, cells in words if any(cells)]
    columns = [*texts, *numbers, *words]
    is_number = [False] * len(texts) + [True] * len(numbers) + [False] * len(words)
    rows = zip(*(cells for _, cells in columns), strict=True)
    return TextTable([heading for heading, _ in columns], list(map(list, rows)), is_number)
