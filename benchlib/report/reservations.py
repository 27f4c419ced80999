"""What the answer's first sentence must not leave out, since a reader may stop there."""

import re

from benchlib.core.fingerprints import MAY_REMEMBER, UNCOMPARED
from benchlib.core.tasks import CUT_OFF
from benchlib.report.findings import Findings
from benchlib.report.wording import listed

_OF_A_WINNER = {MAY_REMEMBER: MAY_REMEMBER, CUT_OFF: "left work running that is not timed"}


def with_reservations(findings: Findings, sentences: list[str]) -> list[str]:
    judged = [result for result in findings.results if result.row.ratio or not findings.comparison]
    notes = (note for result in judged for note in result.row.notes)
    reason = next((note.removeprefix(UNCOMPARED) for note in notes if note.startswith(UNCOMPARED)), "")
    clauses = [f"the results could not be compared, since {reason.partition(';')[0]}"] if reason else []
    winners = [findings.by_key[contest.best] for contest in findings.manifest.choices if contest.best]
    for caveat, clause in _OF_A_WINNER.items():
        names = [winner.name for winner in winners if any(_is_own(note, caveat) for note in winner.row.notes)]
        clauses += [f"{listed(names)} {clause}"] if names else []
    if not (clauses and sentences):
        return sentences
    first = re.sub(r"(?=\.( [A-Z]|$))", lambda _: f", but {', and '.join(clauses)}", sentences[0], count=1)
    return [first, *sentences[1:]]


def _is_own(note: str, caveat: str) -> bool:
    return caveat in note and not note.startswith("the baseline ")
