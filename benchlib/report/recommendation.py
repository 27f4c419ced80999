"""What to use, in as strong words as the trials allow."""

from collections import Counter

from benchlib.core.settings import caption, without
from benchlib.core.stats import FEWEST_FOR_VERDICT, Estimate
from benchlib.core.tasks import FAILED
from benchlib.report.findings import Findings, Result
from benchlib.report.history import history_advice
from benchlib.report.reservations import with_reservations
from benchlib.report.wording import change, fate, given, level, listed, quantity, sentence
from benchlib.spec.model import CARRIED, TUNING
from benchlib.store.manifests import Choice

_MOST_SPELT_OUT = 3


def recommendation(findings: Findings) -> list[str]:
    """Empty where the spec offers no choice."""
    return with_reservations(findings, _recommendation(findings))


def _recommendation(findings: Findings) -> list[str]:
    manifest = findings.manifest
    if manifest.smoke:
        return []
    if manifest.route:
        return history_advice(findings, manifest.route)
    if findings.is_gate:
        return [_gate(findings)]
    contests = manifest.choices
    if len(contests) > _MOST_SPELT_OUT:
        advice = [_tally(findings, contests) + _left_out(contests)]
    else:
        advice = [given(caption(contest.circumstances), _advice(findings, contest)) for contest in contests]
    return _clear_pairs(findings, contests) + advice


def _gate(findings: Findings) -> str:
    manifest = findings.manifest
    broken = [result for result in findings.results if any(trial.status in FAILED for trial in result.trials)]
    cause = listed([f"{result.name} {fate(result)}" for result in broken])
    if manifest.gate:
        return sentence(manifest.gate) + (f" Also, {cause}." if cause else "")
    if manifest.failed:
        return f"The gate fails, since {cause or 'trials failed'}."
    if manifest.gate_doubt:
        return sentence(manifest.gate_doubt)
    unjudged = listed([result.name for result in findings.results if not result.verdict])
    passed = f"The gate passed, but could not judge {unjudged}." if unjudged else "The gate passed."
    return passed + (" Read the warnings before you rely on that." if findings.warnings else "")


def _clear_pairs(findings: Findings, contests: list[Choice]) -> list[str]:
    """Where no one configuration wins, a value of the compared axis may still beat another."""
    if not (contests and findings.comparison) or findings.manifest.tuning:
        return []
    standings = [other.standing == "slower" for contest in contests for other in contest.others]
    is_said = all(standings) or (any(standings) and len(findings.baselines) == 1)
    if is_said or findings.comparison.axis in contests[0].circumstances:
        return []
    wins, cases = Counter[tuple[str, str]](), Counter[str]()
    for result in (result for result in findings.results if result.verdict != "baseline"):
        cases[rival := level(findings, result)] += 1
        if result.verdict in ("faster", "slower"):
            baseline = level(findings, findings.baselines[result.group_name])
            wins[rival, f"{rival} beats {baseline}" if result.verdict == "faster" else f"{baseline} beats {rival}"] += 1
    claims = [
        claim + (f" in {count} of {cases[rival]} settings" if cases[rival] > 1 else "")
        for (rival, claim), count in wins.most_common()
    ]
    return [f"{listed(claims)}."] if claims else []


def _name(findings: Findings, result: Result, contest: Choice) -> str:
    left_out = {*contest.circumstances, *([TUNING] if findings.manifest.tuning else [])}
    return caption(without(result.labels, *left_out) | result.choice)


def _advice(findings: Findings, contest: Choice) -> str:
    if not contest.best:
        return f"nothing can be recommended: that takes {FEWEST_FOR_VERDICT} or more trials, all valid and on target."
    name, others = _name(findings, findings.by_key[contest.best], contest), contest.others
    if not others and contest.unfit:
        fates = listed(
            [f"{_name(findings, rival, contest)} {fate(rival)}" for rival in _unfit(findings, contest, name)]
        )
        return f"nothing can be recommended: {name} had no rival to beat, since {fates}."
    if not others:
        return f"use {name}: it is the default, and no trial showed a better."
    beaten, equal, unclear = (
        [_name(findings, findings.by_key[other.key], contest) for other in others if other.standing == standing]
        for standing in ("slower", "equivalent", "inconclusive")
    )
    if not (equal or unclear):
        lead = f", with {change(Estimate(*others[0].lead), quantity(findings))}" if others[0].lead else ""
        advice = f"use {name}: it beats {'the next best, ' * bool(others[1:])}{beaten[0]}{lead}."
    elif not (beaten or unclear):
        advice = f"any will do: {name} is equivalent to {listed(equal)}."
    elif not beaten:
        advice = (
            f"there is no clear winner: {name} leads, but these trials cannot tell it from {listed(equal + unclear)}."
        )
    else:
        advice = f"use {name}: it beats {listed(beaten)}."
        advice += f" It is equivalent to {listed(equal)}." if equal else ""
        advice += f" These trials cannot tell it from {listed(unclear)}." if unclear else ""
    return advice + _left_out([contest])


def _unfit(findings: Findings, contest: Choice, best: str) -> list[Result]:
    """The rivals of a contest's one sound entrant."""
    entrants = {
        _name(findings, result, contest): result
        for result in findings.results
        if contest.circumstances.items() <= result.labels.items()
        and not (findings.manifest.tuning and result.labels[TUNING] == CARRIED)
    }
    return [result for name, result in entrants.items() if name != best]


def _left_out(contests: list[Choice]) -> str:
    unfit = sum(contest.unfit for contest in contests)
    return f" That leaves out {unfit} without full, valid results." if unfit else ""


def _tally(findings: Findings, contests: list[Choice]) -> str:
    """The winners, where there are too many circumstances to go through."""
    wins = Counter[str]()
    for contest in contests:
        if contest.best and contest.others and all(other.standing == "slower" for other in contest.others):
            wins[_name(findings, findings.by_key[contest.best], contest)] += 1
    axes = listed([axis for axis in contests[0].circumstances if axis in findings.varied])
    if not wins:
        return f"No configuration is the clear best for any value of {axes}."
    ranked = wins.most_common()
    if ranked[0][1] == len(contests):
        return f"Use {ranked[0][0]}: it is the clear best in all {len(contests)} cases of {axes}."
    counted = listed([f"{name} in {count}" for name, count in ranked], "; ")
    undecided = len(contests) - wins.total()
    rest = f" In {undecided} there is none." if undecided else ""
    return f"Of {len(contests)} cases of {axes}, the clear best is {counted}.{rest}"
