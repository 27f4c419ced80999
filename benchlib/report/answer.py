"""The answer in plain words."""

import re
from collections import Counter, defaultdict

from benchlib.core.fingerprints import MAY_REMEMBER, UNCOMPARED
from benchlib.core.settings import caption, without
from benchlib.core.stats import FEWEST_FOR_VERDICT, Estimate
from benchlib.core.tasks import CUT_OFF, FAILED
from benchlib.kinds import setting_behind
from benchlib.report.caveats import assurances, caveat_sentences
from benchlib.report.details import gains, most_influence, payback_sentences, scaling_sentences, share_sentences
from benchlib.report.diagnosis import diagnoses
from benchlib.report.findings import Findings, Result
from benchlib.report.history import history_advice, history_details
from benchlib.report.watched import watched
from benchlib.report.wording import (
    change,
    changes,
    fate,
    figure,
    given,
    interval,
    level,
    listed,
    quantity,
    relation,
    sentence,
    unit,
)
from benchlib.spec.model import CARRIED, TUNING
from benchlib.store.manifests import Choice

# What the answer's first sentence must not leave out, since a reader may stop there.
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


# What to use, in as strong words as the trials allow.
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
    if manifest.gate_undecided:
        return sentence(manifest.gate_undecided)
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


_MOST_DETAILS = 8
_CLARITY = {"faster": 0, "slower": 0, "equivalent": 1, "inconclusive": 2}


def answer(findings: Findings) -> list[str]:
    """What follows the recommendation. Whatever undermines that comes right after it."""
    warnings, said = caveat_sentences(findings), explanation(findings)
    return warnings + said if recommendation(findings) else said + warnings


def explanation(findings: Findings) -> list[str]:
    """One sentence for each rival of the baseline, and any that a reader must not miss."""
    if findings.manifest.smoke:
        return []
    if findings.manifest.route:
        return history_details(findings, findings.manifest.route)
    sentences = [] if _compares_tuning(findings) else [*share_sentences(findings), *_verdicts(findings)]
    sentences += [*watched(findings), *gains(findings), *_misses(findings), *payback_sentences(findings)]
    sentences += scaling_sentences(findings)
    if diagnosed := diagnoses(findings):
        best = max(diagnosed, key=lambda diagnosis: diagnosis.result.typical(findings.metric) or 0)
        sentences.append(best.sentence)
    sentences += [*most_influence(findings), *assurances(findings)]
    return sentences if recommendation(findings) else with_reservations(findings, sentences)


def gist(findings: Findings) -> list[str]:
    """For the overview. A gate's outcome comes with the figures that it judged."""
    advice = recommendation(findings)
    if findings.is_gate and advice:
        return [*advice, *_verdicts(findings), *watched(findings)]
    return [*(advice or explanation(findings)[:1]), *watched(findings)]


def details(findings: Findings) -> list[str]:
    """The comparisons that `answer` only counts, while they are few enough to read."""
    if findings.manifest.smoke or len(findings.baselines) < 2 or len(findings.compared) > _MOST_DETAILS:
        return []
    said, compared = explanation(findings), [] if _compares_tuning(findings) else findings.compared
    return [sentence for result in compared if (sentence := _comparison(findings, result)) not in said]


def _compares_tuning(findings: Findings) -> bool:
    return bool(findings.manifest.tuning and findings.comparison and findings.comparison.axis == TUNING)


def _verdicts(findings: Findings) -> list[str]:
    if not findings.compared:
        return [_without_comparison(findings)]
    has_best = any(result.is_ranked for result in findings.compared) and len(findings.baselines) > 1
    is_fair = findings.traits.methods is not None and not _is_unlike_work(findings)
    return _rivals(findings) + ([_best(findings)] if has_best and is_fair else [])


def _misses(findings: Findings) -> list[str]:
    missed = [result for result in findings.results if result.misses]
    sentences = []
    for result in missed[:_MOST_DETAILS]:
        subject = result.name if result.labels else "The model"
        why = result.first_miss.replace("missed the target of", "the target is")
        so = "It is slower than its baseline, and has no rank" if result.verdict == "slower" else "It has no rank"
        sentences.append(
            f"{subject} missed the quality target in {result.misses} of {len(result.trials)} runs ({why}). {so}."
        )
    winners = [
        rival for rival in findings.results if rival.verdict == "faster" and findings.baselines[rival.group_name].misses
    ]
    sentences += [f"{result.name} is faster than its baseline, which missed it." for result in winners[:_MOST_DETAILS]]
    return sentences + ([f"{len(missed) - _MOST_DETAILS} more missed it too."] if missed[_MOST_DETAILS:] else [])


def _comparison(findings: Findings, result: Result) -> str:
    baseline, row = findings.baselines[result.group_name], result.row
    opening = f"With {result.group_name}, " if result.group_name else ""
    how = relation(result.verdict, _fewest_trials(findings, result))
    claim = f"{level(findings, result)} is {how} {level(findings, baseline)}"
    assert row.ratio
    values = f"{figure(row.value)} against {figure(baseline.row.value)} {unit(findings)}"
    return f"{opening}{claim}: {change(row.ratio, quantity(findings))}, {values}."


def _fewest_trials(findings: Findings, result: Result) -> int:
    return min(len(result.counted), len(findings.baselines[result.group_name].counted))


def _rivals(findings: Findings) -> list[str]:
    by_level = defaultdict(list)
    for result in findings.compared:
        by_level[level(findings, result), findings.manifest.tuning and result.labels[TUNING]].append(result)
    clear_first = sorted(by_level.values(), key=lambda results: min(_CLARITY[rival.verdict] for rival in results))
    return [
        _comparison(findings, results[0]) if len(results) == 1 else _across_groups(findings, results)
        for results in clear_first
    ]


def _across_groups(findings: Findings, results: list[Result]) -> str:
    rival, baseline = level(findings, results[0]), level(findings, findings.baselines[results[0].group_name])
    counts = Counter(result.verdict for result in results)
    (leading, count), *others = sorted(counts.items(), key=lambda item: (item[0] == "inconclusive", -item[1]))
    how = relation(leading, max(_fewest_trials(findings, result) for result in results))
    extent = f"{count} of {len(results)}" if others else "both" if count == 2 else f"all {count}"
    rest = "".join(f" and {verdict} in {times}" for verdict, times in others)
    ratios = [result.row.ratio.value for result in results if result.row.ratio]
    opening = f"With {TUNING}={results[0].labels[TUNING]}, " if findings.manifest.tuning else ""
    return (
        f"{opening}{rival} is {how} {baseline} in {extent} compared settings{rest}, "
        f"with typical {quantity(findings)} {changes(min(ratios), max(ratios), quantity(findings))}."
    )


def _without_comparison(findings: Findings) -> str:
    if not any(result.is_ranked for result in findings.results):
        if any(result.misses for result in findings.results):
            return "No configuration met the quality target in every run."
        return "Nothing was measured."
    if len(findings.results) == 1:
        return _best(findings)
    if _is_unlike_work(findings) and not findings.comparison:
        return _range(findings)
    advice = (
        "No ratio could be taken."
        if any(result.misses for result in findings.results)
        else "Nothing could be compared."
    )
    advice = advice if findings.comparison else "For verdicts, add `compare` to the spec."
    return f"{_best(findings)} {advice}"


def _is_unlike_work(findings: Findings) -> bool:
    """The quickest of such configurations is merely the smallest."""
    axes = (axis for axis in findings.varied if not (findings.manifest.tuning and axis == TUNING))
    return any(setting_behind(findings.manifest.kind, axis) in findings.traits.sizes for axis in axes)


def _range(findings: Findings) -> str:
    measured = sorted((result for result in findings.results if result.is_ranked), key=lambda result: result.value)
    ends = (f"{figure(result.row.value)} {unit(findings)} with {result.name}" for result in (measured[0], measured[-1]))
    return f"The configurations do different work. Typical values run from {' to '.join(ends)}."


def _best(findings: Findings) -> str:
    measured = [result for result in findings.results if result.is_ranked]
    best = (max if findings.better == "higher" else min)(measured, key=lambda result: result.value)
    value = f"{figure(best.row.value)} {unit(findings)}" + (
        f" (95% interval {ends})" if (ends := interval(best.row.value)) else ""
    )
    if len(findings.results) == 1:
        return f"The typical value is {value}."
    return f"The best typical value is {value}, with {best.name}."
