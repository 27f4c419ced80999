"""What can undermine an answer. Every form of the answer carries all of it."""

import math
from collections.abc import Iterator
from typing import NamedTuple

from benchlib.core.power import MOST_REPEATS, rounded_up
from benchlib.core.settings import caption
from benchlib.core.traits import Race
from benchlib.report.findings import Findings, Result, with_subjects
from benchlib.report.wording import sentence, span
from benchlib.results.verdicts import Row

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


# In words: what a run could have seen, and what it would take to see more.
# An interval whose ends lie further apart than this factor is undecided for its noise, whatever the tolerance.
_WIDEST_NEAR_TOLERANCE = 1.1


def assurances(findings: Findings) -> Iterator[str]:
    comparison = findings.comparison
    if not comparison or findings.manifest.smoke:
        return
    rows = [row for result in findings.results for row in (result.row, *result.other_metrics)]
    if "slower" in comparison.fail_if:
        yield from blind_spot(rows)
    if comparison.precision:
        yield _precision(findings, comparison.precision, comparison.most_rounds)
    if not findings.manifest.gate_undecided:  # which has its own advice
        yield from more_repeats(rows)


def blind_spot(rows: list[Row]) -> Iterator[str]:
    detectable = [(row.metric, row.detectable) for row in rows if row.detectable is not None]
    worst = {metric: max(seen for name, seen in detectable if name == metric) for metric, _ in detectable}
    if worst:
        sizes = " and ".join(f"{_percent(seen)} in {metric}" for metric, seen in worst.items())
        yield f"The smallest regression that this run would catch 19 times in 20 is {sizes}."


def more_repeats(rows: list[Row]) -> Iterator[str]:
    unsettled = [row for row in rows if row.detectable is not None and row.verdict == "inconclusive"]
    if within := sorted(row.repeats_needed for row in unsettled if row.repeats_needed):
        counts = " to ".join(dict.fromkeys(f"{rounded_up(count):,}" for count in (within[0], within[-1])))
        which = (
            "the inconclusive result"
            if len(unsettled) == 1
            else f"{len(within)} of the {len(unsettled)} inconclusive results"
        )
        yield f"To settle {which} would take about {counts} repeats, in a fresh run."
    beyond = [row.ratio for row in unsettled if row.ratio and not row.repeats_needed]
    if noisy := [(low, high) for _, low, high in beyond if low and high and high > _WIDEST_NEAR_TOLERANCE * low]:
        widest = max(noisy, key=lambda ends: ends[1] / ends[0])
        which = "one ratio, which" if len(noisy) == 1 else f"{len(noisy)} ratios, of which one"
        yield (
            f"The trials vary too much to settle {which} may be anywhere from {span(*widest)}. "
            "Look for the cause with `benchlib doctor`, make each trial longer, or add repeats."
        )
    if near := len(beyond) - len(noisy):
        which = "One inconclusive ratio lies" if near == 1 else f"{near} inconclusive ratios lie"
        yield f"{which} so near the tolerance that over {MOST_REPEATS:,} repeats would be needed; widen the tolerance."


def _precision(findings: Findings, goal: float, most_rounds: int) -> str:
    rounds = findings.manifest.repeats
    chosen = f"The budget allowed {rounds}" if rounds == most_rounds else f"A pilot called for {rounds}"
    widths = [
        ratio.high / ratio.value - 1 for result in findings.compared if (ratio := result.row.ratio) and ratio.high
    ]
    if not widths:
        return f"{chosen} fresh rounds."
    outcome = "meets" if max(widths) <= goal else "misses"
    return f"{chosen} fresh rounds. The widest interval is ±{max(widths):.1%}, which {outcome} the goal of ±{goal:.1%}."


def _percent(fraction: float) -> str:
    return f"{math.ceil(1000 * fraction - 1e-6) / 10:g}%" if fraction < 10 else "over 1,000%"
