"""What can undermine an answer. Every form of the answer carries all of it."""

from typing import NamedTuple

from benchlib.core.settings import caption
from benchlib.core.traits import Race
from benchlib.report.findings import Findings, Result, with_subjects
from benchlib.report.wording import sentence

UNMEASURED, WARNING, NOTE = "not measured", "warning", "note"


class Caveat(NamedTuple):
    sort: str
    text: str
    subjects: str

    @property
    def line(self) -> str:
        return f"{self.sort}: {self.text} ({self.subjects})"


def alarms(findings: Findings) -> list[str]:
    manifest = findings.manifest
    sentences = ["This is a smoke run: it only tries the spec out, and its numbers mean nothing."] * manifest.smoke
    if manifest.failed:
        fate = "give no time" if findings.traits.race == Race.TO_QUALITY else "count in no figure"
        sentences.append(f"{manifest.failed} of {findings.trial_count} trials failed and {fate}.")
    return sentences


def caveats(findings: Findings) -> list[Caveat]:
    """The gravest sort first."""
    results = findings.results
    unmeasured = with_subjects([(result.name, [] if result.counted else [result.row.note]) for result in results])
    for earlier, trial in findings.earlier:
        if trial.status != "ok":
            unmeasured.setdefault(f"{trial.status} in the {earlier.stage}: {trial.reason}", caption(earlier.labels))
    of_contests = {other.key: other.notes for contest in findings.manifest.choices for other in contest.others}
    notes = with_subjects([(result.name, _notes(result, of_contests)) for result in results])
    sorts = {UNMEASURED: unmeasured, WARNING: findings.warnings, NOTE: {} if findings.manifest.smoke else notes}
    return [Caveat(sort, text, subjects) for sort, texts in sorts.items() for text, subjects in texts.items() if text]


def caveat_sentences(findings: Findings) -> list[str]:
    return [*alarms(findings), *(sentence(caveat.line) for caveat in caveats(findings))]


def _notes(result: Result, of_contests: dict[str, list[str]]) -> list[str]:
    own = result.row.note if result.counted else ""
    return [own, *(note for note in of_contests.get(result.key, []) if note not in own)]
