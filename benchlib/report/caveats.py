"""What undermines an answer, and what a run could have seen. Every form of the answer carries all of it."""

from collections import defaultdict
from collections.abc import Callable, Iterable, Iterator
from typing import NamedTuple

from benchlib.core.suites import UNLIKE
from benchlib.core.tasks import FAILED, INAPPLICABLE
from benchlib.core.traits import Race
from benchlib.report import suites
from benchlib.report.findings import Findings, Result, with_subjects
from benchlib.report.wording import listed, percent_up, sentence
from benchlib.results.verdicts import Row
from benchlib.results.warnings import APART

CARRY_ON = "To carry on measuring, run"


class Caveat(NamedTuple):
    # A trial's status, or "warning", "note" or "skipped check".
    sort: str
    text: str
    subjects: str
    # For failed trials, the first one's.
    log: str = ""

    @property
    def line(self) -> str:
        return f"{self.sort}: {self.text}" + f" ({self.subjects})" * bool(self.subjects)


def alarms(findings: Findings) -> list[str]:
    manifest = findings.manifest
    sentences = ["This is a smoke run: it only tries the spec out, and its numbers mean nothing."] * manifest.smoke
    if manifest.failed:
        fate = "give no time" if findings.traits.race == Race.TO_QUALITY else "count in no figure"
        sentences.append(f"{manifest.failed} of {findings.trial_count} trials failed and {fate}.")
    return sentences


def caveats(findings: Findings) -> list[Caveat]:
    """One for each distinct cause. The gravest sort comes first, and within it what touches the most."""
    of_contests = {other.key: other.notes for contest in findings.manifest.choices for other in contest.others}
    sorts: dict[str, Callable[[Result], Iterable[str]]] = {"warning": lambda result: result.warnings}
    if not findings.manifest.smoke:
        sorts["note"] = lambda result: [*_notes(findings, result), *of_contests.get(result.key, [])]
        sorts["skipped check"] = _skipped_checks
    if findings.is_suite and "note" in sorts:
        sorts["note"] = _notes_of_suite(findings)
    found = list(_failures(findings))
    for sort, texts_of in sorts.items():
        about = with_subjects([(findings.name_of(result), texts_of(result)) for result in findings.results])
        found += [Caveat(sort, text, subjects if findings.varied else "") for text, subjects in about.items()]
    return found


def caveat_sentences(findings: Findings) -> list[str]:
    return [*alarms(findings), *(sentence(caveat.line) for caveat in caveats(findings))]


def _failures(findings: Findings) -> Iterator[Caveat]:
    alike = defaultdict(list)
    for failure in sorted(findings.failures, key=lambda failure: failure.status not in FAILED):
        alike[failure.status, failure.reason].append(failure)
    for (status, reason), failures in alike.items():
        names = listed([failure.short_name for failure in failures], "; ") if findings.varied else ""
        count = sum(failure.count for failure in failures)
        trials = f"{count:,} trial{'s' * (count > 1)}"
        yield Caveat(status, reason, f"{trials} of {names}" if names else trials, failures[0].log)


def _notes(findings: Findings, result: Result) -> Iterator[str]:
    """Without those that repeat a failure. A watched metric's are named after it."""
    failed = tuple(f" trials {trial.status}: {trial.reason}" for trial in result.trials if trial.status != "ok")
    yield from (note for note in findings.own_notes(result) if not note.endswith(failed))
    for metric in findings.watched:
        notes = (note for note in findings.own_notes(result, metric) if note not in result.row.notes)
        yield from (note if metric in note else f"in {metric}, {note}" for note in notes)


def _notes_of_suite(findings: Findings) -> Callable[[Result], Iterable[str]]:
    """Among thousands of trials some always stand apart. That is said where it may have decided an outcome."""
    in_doubt = {line.result.group_name for line in suites.lines(findings) if line.standing in suites.RESTS_ON_TRIALS}
    return lambda result: (
        note
        for note in _notes(findings, result)
        if note not in UNLIKE.values() and (result.group_name in in_doubt or APART not in note)
    )


def _skipped_checks(result: Result) -> list[str]:
    """Those that would have told something, unless a note has said why they were skipped."""
    return result.unchecked_by_cause(lambda why: not (why.startswith(INAPPLICABLE) or why in result.row.note))


def assurances(findings: Findings) -> Iterator[str]:
    """How sharp the run was, and the command that makes it sharper."""
    comparison, manifest = findings.comparison, findings.manifest
    if comparison and "slower" in comparison.fail_if and findings.gate == "passed" and not findings.is_suite:
        yield from blind_spot([row for result in findings.results for row in (result.row, *result.other_metrics)])
    ratios = [result.row.ratio for result in findings.compared if result.row.ratio]
    widths = [ratio.high / ratio.value - 1 for ratio in ratios if ratio.high]
    if comparison and (goal := comparison.precision) and widths and not manifest.route:
        outcome = "meets" if max(widths) <= goal else "misses"
        yield f"The widest interval is ±{percent_up(max(widths))}, which {outcome} the goal of ±{100 * goal:g}%."
    if manifest.carry_on:
        yield f"{CARRY_ON} `{manifest.carry_on}`."


def blind_spot(rows: list[Row]) -> Iterator[str]:
    """For the comparisons that are undecided. The others' intervals say all that is needed."""
    worst: dict[str, float] = {}
    for row in rows:
        if row.verdict == "inconclusive" and row.detectable is not None:
            worst[row.metric] = max(row.detectable, worst.get(row.metric, 0))
    if worst:
        sizes = " and ".join(f"{percent_up(seen)} in {metric}" for metric, seen in worst.items())
        yield f"The smallest regression that this run would catch 19 times in 20 is {sizes}."
