"""In words: what tuning gained, in rounds that had no part in the choice."""

from collections.abc import Iterator
from typing import Any

from benchlib.core.settings import caption, without
from benchlib.core.stats import Estimate
from benchlib.report.findings import Findings
from benchlib.report.wording import change, given, quantity, relation
from benchlib.spec.model import CARRIED, DEFAULT, TUNED, TUNING

_MOST_GAINS = 8


def gains(findings: Findings) -> Iterator[str]:
    if not (tuning := findings.manifest.tuning):
        return
    rows = findings.extra_tables["tuning"]
    yield from (_gain(findings, row, tuning["carry"]) for row in rows[:_MOST_GAINS])
    if rows[_MOST_GAINS:]:
        yield f"tuning.csv has {len(rows) - _MOST_GAINS} more of these."
    tried = [caption(earlier.labels) for earlier, _ in findings.earlier if earlier.stage == "search"]
    yield (
        f"The search took {len(tried):,} trials, of {len(set(tried)):,} of the {tuning['cells']:,} configurations. "
        f"All figures come from {findings.manifest.repeats} fresh rounds after it."
    )


def _gain(findings: Findings, row: dict[str, Any], carry: str) -> str:
    result = findings.by_key[row["configuration"]]
    group = without(result.labels, TUNING)
    other = next(rival for rival in findings.results if rival.labels == group | {TUNING: row["against"]})
    origin = f"the setting tuned on {carry}={findings.results[0].labels.get(carry)}"
    names = {DEFAULT: "the default", TUNED: "the tuned setting", CARRIED: origin}
    ours, theirs = (f"{names[side.labels[TUNING]]} ({caption(side.choice)})" for side in (result, other))
    if result.choice == other.choice:
        claim = f"{ours} is {names[row['against']]} itself"
    elif not row["verdict"]:
        claim = f"{ours} could not be set against {theirs}: {row['note']}"
    else:
        ratio = row["ratio"] and change(Estimate(row["ratio"], row["ratio_low"], row["ratio_high"]), quantity(findings))
        how = relation(row["verdict"], min(len(result.counted), len(other.counted)))
        claim = f"{ours} is {how} {theirs}: {ratio or row['note']}"
    return given(caption(group), f"{claim}.")
