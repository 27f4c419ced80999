"""A spec's main table, for a paper or a pull request."""

from benchlib.core.settings import caption
from benchlib.report.findings import Findings
from benchlib.report.sheets import Sheet
from benchlib.report.wording import figure, unit


def headline_sheet(findings: Findings) -> Sheet:
    results = findings.results
    texts = [(axis, [each.labels[axis] for each in results]) for axis in findings.axes]
    if findings.manifest.get("tuning"):
        texts.append(("settings", [caption(each.choice) for each in results]))
    headings = {"value": unit(findings), "low": "95% low", "high": "95% high"}
    headings |= {"ratio": "ratio", "ratio_low": "ratio low", "ratio_high": "ratio high"} if findings.comparison else {}
    numbers = [("trials", [each.row["n"] for each in results])]
    numbers += [(heading, [figure(each.row[column], 4) for each in results]) for column, heading in headings.items()]
    smoke = "a smoke run's numbers mean nothing" if findings.manifest["smoke"] else ""
    words = [("verdict", [each.verdict for each in results]), ("note", [smoke or each.row["note"] for each in results])]
    words = [(heading, cells) for heading, cells in words if any(cells)]
    columns = [*texts, *numbers, *words]
    is_number = [False] * len(texts) + [True] * len(numbers) + [False] * len(words)
    rows = zip(*(cells for _, cells in columns), strict=True)
    return Sheet([heading for heading, _ in columns], list(map(list, rows)), is_number)
