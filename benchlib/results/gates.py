"""Whether a summary passes its spec's gate."""

from collections import Counter

from benchlib.core.stats import FEWEST_FOR_VERDICT
from benchlib.results.summary import Summary
from benchlib.spec.model import Comparison

# A watched metric need not be a speed.
PLAIN_VERDICTS = {"slower": "worse", "faster": "better"}


def gate_failure(summary: Summary, headline: str, comparison: Comparison) -> str | None:
    if not comparison.fail_if:
        return None
    if "slower" in comparison.fail_if and summary.misses:
        return f"the gate tripped: {summary.misses} missed the quality target"
    tripped, unseen = [], []
    for metric in dict.fromkeys([headline, *(each.metric for each in comparison.watch)]):
        verdicts = Counter(row.verdict for row in summary.rows if row.judged and row.metric == metric)
        unseen += [] if verdicts else [metric]
        tripped += [
            f"{count} {verdict}"
            if metric == headline
            else f"{count} {PLAIN_VERDICTS.get(verdict, verdict)} in {metric}"
            for verdict in comparison.fail_if
            if (count := verdicts[verdict])
        ]
    if tripped:
        return f"the gate tripped: {', '.join(tripped)}"
    need = f"it needs {FEWEST_FOR_VERDICT} valid trials on both sides"
    if headline in unseen:
        return f"the gate compared nothing; {need}"
    if unseen:
        return f"the gate compared nothing in {', '.join(unseen)}; {need}, with a value for that metric"
    if half_seen := ", ".join(sorted(summary.half_seen)):
        return f"the gate could not compare {half_seen} in every case; {need}, with a value for that metric"
    return None
