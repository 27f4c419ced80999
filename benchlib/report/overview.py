"""A spec's line in the overview: its outcome, the one comparison that bears that out, and a sketch of its ratios."""

import math
from collections import Counter
from typing import NamedTuple

from benchlib.core.stats import Estimate
from benchlib.report.answer import entrant, explanation, level, recommendation, with_reservations
from benchlib.report.findings import Findings
from benchlib.report.wording import against_baseline, listed, pace, ratio_words
from benchlib.store.manifests import Choice

_GRAVEST_FIRST = ("slower", "inconclusive", "faster", "equivalent")


class Sketch(NamedTuple):
    """Places are percentages of the width, on a logarithmic scale from the least to the most."""

    least: float
    most: float
    # The place of 1, between the ends of the tolerance.
    band: list[float]
    # Each ratio's verdict, with the places of its value and of its interval's ends.
    bars: list[tuple[str, list[float]]]


def outcome(findings: Findings) -> tuple[str, str]:
    """A few words, and the size with its interval. Where no one ratio says it, the answer's own sentence stands."""
    manifest, said = findings.manifest, " ".join(recommendation(findings) or explanation(findings)[:1])
    if manifest.smoke or manifest.route:
        return manifest.route.command if manifest.route else "smoke run", said
    if findings.is_suite:
        return f"gate {findings.gate}" if findings.gate else "", said
    verdict, gravest = _gravest(findings)
    if findings.gate and findings.comparison:
        is_explained = findings.gate == "passed" or (manifest.gate and verdict in findings.comparison.fail_if)
        is_whole = all(result.verdict for result in findings.results)
        return f"gate {findings.gate}", gravest if is_explained and is_whole and gravest else said
    if contests := [contest for contest in manifest.choices if contest.others and contest.others[0].lead]:
        return _winner(findings, contests)
    if gravest and not manifest.choices:
        counts = Counter(result.verdict for result in findings.compared)
        return ", ".join(f"{count} {verdict}" for verdict, count in counts.most_common()), gravest
    return "no winner" if findings.results[1:] else "", said


def _gravest(findings: Findings) -> tuple[str, str]:
    """The verdict and the words of the comparison that looks worst for a rival, in any judged metric."""
    judged = [
        (_GRAVEST_FIRST.index(row.verdict), -abs(math.log(row.ratio.value)), result, row)
        for result in findings.rivals
        for row in map(result.metric, [findings.metric, *findings.watched])
        if row and row.ratio and row.verdict in _GRAVEST_FIRST
    ]
    if not judged:
        return "", ""
    *_, result, row = min(judged, key=lambda found: found[:2])
    words = against_baseline(findings, row, level(findings, findings.baselines[result.group_name]))
    group = findings.caption(result.group)
    subject = f"{row.metric} of " * (row.metric != findings.metric) + level(findings, result)
    return str(row.verdict), _reserved(findings, f"{subject} is {words}" + f", with {group}" * bool(group))


def _winner(findings: Findings, contests: list[Choice]) -> tuple[str, str]:
    """Among several cases, the size is that of the narrowest clear win."""

    def name(key: str | None, contest: Choice) -> str:
        return entrant(findings, findings.by_key[str(key)], contest)

    won = [contest for contest in contests if all(other.standing == "slower" for other in contest.others)]
    shown = min(won or contests, key=lambda contest: abs(math.log(contest.others[0].lead[0])))
    rival = next((other for other in shown.others if other.standing != "slower" and other.lead), shown.others[0])
    verdict = "faster" if rival.standing == "slower" else rival.standing
    words = ratio_words(Estimate(*rival.lead), verdict, pace(findings), name(rival.key, shown))
    best, cases = name(shown.best, shown), len(findings.manifest.choices)
    standings = {other.standing for contest in contests for other in contest.others}
    if not won:
        is_leading = cases == 1 and "slower" in standings
        few = "any will do" if standings == {"equivalent"} else f"{best} leads" if is_leading else "no clear winner"
    elif cases == 1:
        return best, _reserved(findings, words)
    elif len({name(contest.best, contest) for contest in won}) == 1:
        few = f"{best} in {len(won)} of {cases} cases"
    else:
        few = f"it depends on {listed([axis for axis in shown.circumstances if axis in findings.varied])}"
    where = f", with {findings.caption(shown.circumstances)}" * (cases > 1) + ", the narrowest win" * (len(won) > 1)
    return few, _reserved(findings, f"{best} is {words}{where}")


def _reserved(findings: Findings, words: str) -> str:
    return with_reservations(findings, [f"{words}."])[0].removesuffix(".")


def sketch(findings: Findings) -> Sketch | None:
    ratios = [(result.verdict, tuple(result.row.ratio or ())) for result in findings.compared]
    if route := findings.manifest.route:
        rows = (row for row in findings.extra_tables[route.command] if row["ratio"] and row["verdict"])
        ratios = [(row["verdict"], (row["ratio"], row["ratio_low"], row["ratio_high"])) for row in rows]
    judge = route or findings.comparison
    if not (ratios and judge) or findings.manifest.smoke:
        return None
    band = [1, 1 / (1 + judge.tolerance), 1 + judge.tolerance]
    bars = [(verdict, [end or ends[0] or 1 for end in ends]) for verdict, ends in ratios]
    shown = [*band, *(end for _, ends in bars for end in ends)]
    least, most = min(shown), max(shown)

    def places(values: list[float]) -> list[float]:
        width = math.log(most) - math.log(least) or 1
        return [round(100 * (math.log(value) - math.log(least)) / width, 1) for value in values]

    return Sketch(least, most, places(band), [(verdict, places(ends)) for verdict, ends in bars])
