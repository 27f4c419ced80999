"""In words: what a run could have seen, and what it would take to see more."""

import math
from collections.abc import Iterator

from benchlib.core.power import MOST_REPEATS
from benchlib.report.findings import Findings
from benchlib.results.gates import PLAIN_VERDICTS


def assurances(findings: Findings) -> Iterator[str]:
    comparison = findings.comparison
    if not comparison or findings.manifest["smoke"]:
        return
    rivals = [each for each in findings.results if each.verdict != "baseline"]
    rows = [row for each in rivals for row in (each.row, *each.other_metrics) if row["verdict"]]
    for metric, *_ in comparison.get("watch", []):
        verdicts = [PLAIN_VERDICTS.get(row["verdict"], row["verdict"]) for row in rows if row["metric"] == metric]
        counted = (f"{each} in {verdicts.count(each)} of {len(verdicts)}" for each in dict.fromkeys(verdicts))
        yield f"{metric} is {' and '.join(counted)}." if verdicts else f"{metric} could not be compared."
    judged = [(row, seen) for row in rows if (seen := row.get(findings.column("detectable")))]
    if "slower" in comparison["fail_if"]:
        yield from blind_spot([(row["metric"], float(seen)) for row, seen in judged])
    if comparison.get("precision"):
        yield _precision(findings, comparison["precision"], comparison["most_rounds"])
    needed = (row[findings.column("repeats_needed")] for row, _ in judged if row["verdict"] == "inconclusive")
    yield from more_repeats([int(each) if each else None for each in needed])


def blind_spot(detectable: list[tuple[str, float]]) -> Iterator[str]:
    """From each comparison's metric and smallest detectable regression."""
    worst = {metric: max(seen for name, seen in detectable if name == metric) for metric, _ in detectable}
    if worst:
        sizes = " and ".join(f"{_percent(seen)} in {metric}" for metric, seen in worst.items())
        yield f"The smallest regression that this run would catch 19 times in 20 is {sizes}."


def more_repeats(needed: list[int | None]) -> Iterator[str]:
    """From each inconclusive comparison's need, which is None where it is out of reach."""
    if within := sorted(filter(None, needed)):
        counts = " to ".join(dict.fromkeys(_rounded(each) for each in (within[0], within[-1])))
        which = (
            "the inconclusive result"
            if len(needed) == 1
            else f"{len(within)} of the {len(needed)} inconclusive results"
        )
        yield f"To settle {which} would take about {counts} repeats, in a fresh run."
    if beyond := len(needed) - len(within):
        which = "One inconclusive ratio lies" if beyond == 1 else f"{beyond} inconclusive ratios lie"
        yield f"{which} so near the tolerance that over {MOST_REPEATS:,} repeats would be needed; widen the tolerance."


def _precision(findings: Findings, goal: float, most_rounds: int) -> str:
    rounds = findings.manifest["repeats"]
    chosen = f"The budget allowed {rounds}" if rounds == most_rounds else f"A pilot called for {rounds}"
    widths = [
        float(each.row["ratio_high"]) / float(each.row["ratio"]) - 1
        for each in findings.compared
        if each.row["ratio_high"]
    ]
    if not widths:
        return f"{chosen} fresh rounds."
    outcome = "meets" if max(widths) <= goal else "misses"
    return f"{chosen} fresh rounds. The widest interval is ±{max(widths):.1%}, which {outcome} the goal of ±{goal:.1%}."


def _percent(fraction: float) -> str:
    return f"{math.ceil(1000 * fraction - 1e-6) / 10:g}%" if fraction < 10 else "over 1,000%"


def _rounded(count: int) -> str:
    """Upwards: it rests on an estimate of the noise, so more digits would claim too much."""
    step = 1 if count <= 12 else 5 if count <= 60 else 10 if count <= 200 else 50
    return f"{math.ceil(count / step) * step:,}"
