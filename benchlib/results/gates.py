"""Whether a summary passes its spec's gate, fails it, or cannot say."""

from collections import Counter

from benchlib.core.comparisons import Comparison
from benchlib.core.contracts import Metric
from benchlib.core.stats import FEWEST_FOR_VERDICT
from benchlib.core.suites import EDITED, GONE, UNLIKE
from benchlib.core.text import did_you_mean
from benchlib.results.summary import Summary
from benchlib.results.verdicts import Row

# A watched metric need not be a speed.
PLAIN_VERDICTS = {"slower": "worse", "faster": "better"}
_CHANGES = {"slower": "a regression", "faster": "an improvement"}


def gate_failure(summary: Summary, headline: str, comparison: Comparison) -> str | None:
    if not comparison.fail_if:
        return None
    if "slower" in comparison.fail_if and summary.misses:
        return f"the gate tripped: {summary.misses} missed the quality target"
    tripped, unseen = [], []
    for metric in dict.fromkeys([headline, *(watch.metric for watch in comparison.watch)]):
        rows = [row for row in summary.rows if row.judged and row.metric == metric]
        unseen += [] if rows else [metric]
        tripped += _tripped(rows, "" if metric == headline else metric, comparison.fail_if)
    if tripped:
        return f"the gate tripped: {', '.join(tripped)}"
    if summary.unseen_changes:
        return f"the gate could not see the change: {summary.unseen_changes[0]}"
    need = f"it needs {FEWEST_FOR_VERDICT} valid trials on both sides"
    if headline in unseen:
        return f"the gate compared nothing; {need}"
    known = dict.fromkeys(row.metric for row in summary.rows)
    if unseen and unseen[0] not in known and (hint := did_you_mean(unseen[0], known)):
        return f"the gate compared nothing in {unseen[0]}, which no trial has; {hint}"
    if unseen:
        return f"the gate compared nothing in {', '.join(unseen)}; {need}, with a value for that metric"
    if half_seen := ", ".join(sorted(summary.half_seen)):
        return f"the gate could not compare {half_seen} in every case; {need}, with a value for that metric"
    return None


def _tripped(rows: list[Row], watched: str, fail_if: list[str]) -> list[str]:
    found = {
        "": Counter(row.verdict for row in rows),
        " once the trials that stand apart are left out": Counter(row.verdict_without_outliers for row in rows),
    }
    return [
        f"{counts[verdict]} {f'{PLAIN_VERDICTS.get(verdict, verdict)} in {watched}' if watched else verdict}{condition}"
        for condition, counts in found.items()
        for verdict in fail_if
        if counts[verdict]
    ]


def gate_undecided(summary: Summary, headline: Metric, comparison: Comparison) -> str | None:
    """Why a gate that does not fail is no evidence that all is well, and what would decide it."""
    if gate_failure(summary, headline.name, comparison):
        return None
    bounds = {watch.metric: watch.bound for watch in comparison.judged(*headline)}
    unsure = [(row, verdict) for row in summary.rows for verdict in comparison.fail_if if verdict in row.not_ruled_out]
    if not unsure:
        return _lost_benchmarks(summary) if comparison.fail_if else None
    changes = (f"{_CHANGES[verdict]} of {bounds[row.metric] * 100:g}% in {row.metric}" for row, verdict in unsure)
    return (
        f"the gate is undecided: its trials do not rule out {' or '.join(dict.fromkeys(changes))}; "
        "measure for longer, or raise `compare.rule_out` if you can accept a larger change"
    )


def _lost_benchmarks(summary: Summary) -> str | None:
    """A regression can hide behind a benchmark that is edited or gone. A new one has nothing to regress from."""
    counts = {word: sum(UNLIKE[word] in row.notes for row in summary.rows) for word in (EDITED, GONE)}
    if lost := " and ".join(f"{count:,} {word}" for word, count in counts.items() if count):
        return (
            f"the gate is undecided: it cannot judge all of the baseline's benchmarks ({lost}); "
            "change benchmarks in a pull request of their own, or leave those out with `-k` or `--bench`"
        )
    return None
