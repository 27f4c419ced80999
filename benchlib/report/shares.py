"""On how many problems each operator is correct, and faster."""

from itertools import groupby
from operator import itemgetter

from benchlib.report.findings import Findings
from benchlib.report.wording import listed


def share_sentences(findings: Findings) -> list[str]:
    sentences = []
    for (operator, circumstances), rows in groupby(
        findings.extra_tables["shares"], itemgetter("operator", "circumstances")
    ):
        correct, faster, *by_factor = rows
        opening = f"With {circumstances}, " if circumstances else ""
        said = f"{opening}operator={operator} is correct on {correct['count']} of {correct['problems']} problems"
        said += (
            f" ({correct['share']:.0%}), and correct and clearly faster on {faster['count']} ({faster['share']:.0%})"
        )
        factors = [f"{row['faster_than']:g} times on {row['count']}" for row in by_factor if row["count"]]
        said += f": by more than {listed(factors)}." if factors else "."
        undecided = f" Whether it is faster is undecided on {faster['undecided']}." if faster["undecided"] else ""
        sentences.append(said + undecided)
    return sentences
