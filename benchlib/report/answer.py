"""The answer in plain words: what to use or how the gate ended, and then each comparison, once."""

import re
from collections import Counter, defaultdict
from collections.abc import Iterator

from benchlib.core.fingerprints import MAY_REMEMBER, UNCOMPARED
from benchlib.core.settings import without
from benchlib.core.stats import FEWEST_FOR_VERDICT, Estimate
from benchlib.core.tasks import CUT_OFF, FAILED
from benchlib.kinds import setting_behind
from benchlib.report import details, suites
from benchlib.report.caveats import assurances, caveat_sentences
from benchlib.report.crossovers import crossovers
from benchlib.report.findings import Findings, Pair, Result, named, pair
from benchlib.report.history import history_advice, history_details
from benchlib.report.wording import (
    claim,
    fate,
    figure,
    given,
    interval,
    listed,
    pace,
    quantity,
    sentence,
    size,
    tripped,
    unit,
)
from benchlib.results.gates import PLAIN_VERDICTS
from benchlib.spec.model import CARRIED, TUNING
from benchlib.store.manifests import Choice

# What the answer's first sentence must not leave out, since a reader may stop there.
_OF_A_WINNER = {MAY_REMEMBER: MAY_REMEMBER, CUT_OFF: "left work running that is not timed"}
# Beyond these, contests and comparisons are counted and no longer spelt out.
_MOST_CONTESTS, _MOST_COMPARISONS, _MOST_WATCHED = 3, 8, 4
_CLARITY = {"faster": 0, "slower": 0, "equivalent": 1, "inconclusive": 2}
_GRAVEST_FIRST = ("worse", "better", "", "inconclusive", "equivalent")


def answer(findings: Findings) -> list[str]:
    """All of it. Whatever undermines the first claim comes right after that."""
    advice, said = recommendation(findings), explanation(findings)
    return [*(advice or said[:1]), *caveat_sentences(findings), *(said if advice else said[1:])]


def recommendation(findings: Findings) -> list[str]:
    """The opening, in as strong words as the trials allow. It is empty where the spec offers no choice."""
    return with_reservations(findings, _Opening(findings).sentences)


def explanation(findings: Findings) -> list[str]:
    """The comparisons that the opening has not given, and whatever else a reader must not miss."""
    if findings.manifest.smoke:
        return []
    if findings.manifest.route:
        return [*history_details(findings, findings.manifest.route), *assurances(findings)]
    if findings.is_suite:
        return [*suites.explanation(findings), *watched(findings), *assurances(findings)]
    opening = _Opening(findings)
    said = [] if _compares_tuning(findings) else [*details.shares(findings), *_verdicts(findings, opening.told)]
    said += [*watched(findings), *details.gains(findings, opening.told), *_misses(findings)]
    said += [*details.payback(findings), *details.scaling(findings), *details.turns(findings)]
    if diagnosed := details.diagnoses(findings):
        said.append(max(diagnosed, key=lambda diagnosis: diagnosis.result.typical(findings.metric) or 0).sentence)
    said += [*details.most_influence(findings), *details.interpreters(findings), *details.profile_files(findings)]
    said += [*details.packages(findings), *assurances(findings)]
    return said if opening.sentences else with_reservations(findings, said)


def watched(findings: Findings) -> Iterator[str]:
    """The values and verdicts of the metrics that a spec watches, unless they tripped its gate."""
    told = _Opening(findings).told
    for metric in [] if findings.manifest.smoke else findings.watched:
        known = [rival for rival in findings.rivals if rival.typical(metric) is not None]
        known.sort(key=lambda rival: _GRAVEST_FIRST.index(watched_verdict(rival, metric)))
        if not known:
            yield f"{metric} could not be compared."
        elif known[_MOST_WATCHED:]:
            counts = Counter(watched_verdict(rival, metric) or "not compared" for rival in known)
            yield f"{metric} is {' and '.join(f'{word} in {count} of {len(known)}' for word, count in counts.items())}."
        untold = [rival for rival in known if findings.pair_of(rival, metric) not in told]
        yield from (sentence(_comparison(findings, rival, metric)) for rival in untold[:_MOST_WATCHED])


def watched_verdict(result: Result, metric: str) -> str:
    row = result.metric(metric)
    return PLAIN_VERDICTS.get(row.verdict, row.verdict) if row and row.verdict else ""


class _Opening:
    """The first sentences, and the comparisons that they tell, which the rest then leaves out."""

    def __init__(self, findings: Findings) -> None:
        self._findings, manifest = findings, findings.manifest
        self.told: set[Pair] = set()
        if manifest.smoke:
            self.sentences = []
        elif manifest.route:
            self.sentences = history_advice(findings, manifest.route)
        elif findings.is_suite:
            self.sentences = suites.opening(findings)
        elif findings.is_gate:
            self.sentences = self._gate()
        else:
            self.sentences = self._choices(manifest.choices)

    def _tell(self, rival: Result, metric: str) -> str:
        self.told.add(self._findings.pair_of(rival, metric))
        return _comparison(self._findings, rival, metric)

    def _gate(self) -> list[str]:
        findings, manifest = self._findings, self._findings.manifest
        broken = (result for result in findings.results if any(trial.status in FAILED for trial in result.trials))
        cause = listed([f"{findings.name_of(result)} {fate(result)}" for result in broken])
        if manifest.gate:
            return [*(tripped(list(self._trips())) or [sentence(manifest.gate)]), *[f"Also, {cause}."] * bool(cause)]
        if manifest.failed:
            return [f"The gate fails, since {cause or 'trials failed'}."]
        if manifest.gate_undecided:
            return [sentence(manifest.gate_undecided)]
        if unjudged := listed([findings.name_of(result) for result in findings.results if not result.verdict]):
            passed = f"The gate passed, but could not judge {unjudged}."
        elif len(findings.compared) == 1 and findings.compared[0].verdict != "inconclusive":
            passed = f"The gate passed: {self._tell(findings.compared[0], findings.metric)}."
        else:
            passed = "The gate passed."
        return [passed + " Read the warnings before you rely on that." * bool(findings.warnings)]

    def _trips(self) -> Iterator[str]:
        findings = self._findings
        assert findings.comparison
        fail_if = findings.comparison.fail_if
        for rival in findings.rivals:
            if rival.misses and "slower" in fail_if:
                yield f"{findings.name_of(rival)} missed the quality target"
                continue
            for row in (row for row in (rival.row, *rival.other_metrics) if row.judged):
                if row.verdict in fail_if:
                    yield self._tell(rival, row.metric)
                elif row.verdict_without_outliers in fail_if:
                    hidden = _comparison(findings, rival, row.metric, row.verdict_without_outliers)
                    yield f"{hidden} once the trials that stand apart are left out"

    def _choices(self, contests: list[Choice]) -> list[str]:
        if len(contests) > _MOST_CONTESTS:
            advice = [_tally(self._findings, contests) + _left_out(contests)]
        else:
            advice = [self._advice(contest) for contest in contests]
        return self._clear_rivals(contests) + advice + list(crossovers(self._findings, contests))

    def _clear_rivals(self, contests: list[Choice]) -> list[str]:
        """Where no one configuration wins, a value of the compared axis may still beat another."""
        findings = self._findings
        if not (contests and findings.comparison) or findings.manifest.tuning:
            return []
        beaten = [other.standing == "slower" for contest in contests for other in contest.others]
        is_said = all(beaten) or (any(beaten) and len(findings.baselines) == 1)
        if is_said or findings.comparison.axis in contests[0].circumstances:
            return []
        by_level = _by_level(findings, self.told)
        clear = [rivals for rivals in by_level if any(rival.verdict in PLAIN_VERDICTS for rival in rivals)]
        self.told |= {findings.pair_of(rival, findings.metric) for rivals in clear[:_MOST_CONTESTS] for rival in rivals}
        return [_across_groups(findings, rivals) for rivals in clear[:_MOST_CONTESTS]]

    def _advice(self, contest: Choice) -> str:
        findings = self._findings
        if contest.best and len(contest.others) == 1 and not findings.manifest.tuning:
            # Between a rival and its baseline, their comparison is all there is to say.
            duel = pair(findings.metric, contest.best, contest.others[0].key)
            for rival in (findings.by_key[key] for key in (contest.best, contest.others[0].key)):
                if rival.is_compared and findings.pair_of(rival, findings.metric) == duel:
                    return sentence(self._tell(rival, findings.metric)) + _left_out([contest])
        return given(findings.caption(contest.circumstances), self._choice(contest))

    def _choice(self, contest: Choice) -> str:
        findings, others = self._findings, contest.others
        if not contest.best:
            need = f"{FEWEST_FOR_VERDICT} or more trials, all valid and on target"
            return f"nothing can be recommended: that takes {need}."
        name = entrant(findings, findings.by_key[contest.best], contest)
        if not others and contest.unfit:
            fates = listed([f"{rival} {fate(result)}" for rival, result in _unfit(findings, contest, name)])
            return f"nothing can be recommended: {name} had no rival to beat, since {fates}."
        if not others:
            return f"use {name}: it is the default, and no trial showed a better."
        beaten, equal, unclear = (
            [entrant(findings, findings.by_key[other.key], contest) for other in others if other.standing == standing]
            for standing in ("slower", "equivalent", "inconclusive")
        )
        if not (equal or unclear) and others[0].lead:
            self.told.add(pair(findings.metric, contest.best, others[0].key))
            next_best, lead = "the next best, " * bool(others[1:]) + beaten[0], Estimate(*others[0].lead)
            advice = f"use {name}, {claim('which', next_best, lead, 'faster', pace(findings), quantity(findings))}."
        elif not (beaten or unclear):
            advice = f"any will do: {name} is equivalent to {listed(equal)}."
        elif not beaten:
            rest = listed(equal + unclear)
            advice = f"there is no clear winner: {name} leads, but these trials cannot tell it from {rest}."
        else:
            advice = f"use {name}: it beats {listed(beaten)}."
            advice += f" It is equivalent to {listed(equal)}." if equal else ""
            advice += f" These trials cannot tell it from {listed(unclear)}." if unclear else ""
        return advice + _left_out([contest])


def with_reservations(findings: Findings, sentences: list[str]) -> list[str]:
    judged = [result for result in findings.results if result.row.ratio or not findings.comparison]
    is_unchecked = any(note.startswith(UNCOMPARED) for result in judged for note in result.row.notes)
    clauses = ["the results could not be checked for equality"] * is_unchecked
    winners = [findings.by_key[contest.best] for contest in findings.manifest.choices if contest.best]
    for caveat, clause in _OF_A_WINNER.items():
        suspects = (winner for winner in winners if any(caveat in note for note in findings.own_notes(winner)))
        clauses += [f"{names} {clause}"] if (names := listed(list(map(findings.name_of, suspects)))) else []
    if not (clauses and sentences):
        return sentences
    first = re.sub(r"(?=\.( [A-Z]|$))", lambda _: f", but {', and '.join(clauses)}", sentences[0], count=1)
    return [first, *sentences[1:]]


def entrant(findings: Findings, result: Result, contest: Choice) -> str:
    left_out = {*contest.circumstances, *([TUNING] if findings.manifest.tuning else [])}
    return named(without(result.labels, *left_out, *findings.fixed_axes) | result.choice) or "the default"


def _unfit(findings: Findings, contest: Choice, best: str) -> list[tuple[str, Result]]:
    """The rivals of a contest's one sound entrant, by name."""
    entrants = {
        entrant(findings, result, contest): result
        for result in findings.results
        if contest.circumstances.items() <= result.labels.items()
        and not (findings.manifest.tuning and result.labels[TUNING] == CARRIED)
    }
    return list(without(entrants, best).items())


def _left_out(contests: list[Choice]) -> str:
    unfit = sum(contest.unfit for contest in contests)
    return f" That leaves out {unfit} without full, valid results." if unfit else ""


def _tally(findings: Findings, contests: list[Choice]) -> str:
    """The winners, where there are too many circumstances to go through."""
    wins = Counter(
        entrant(findings, findings.by_key[contest.best], contest)
        for contest in contests
        if contest.best and contest.others and all(other.standing == "slower" for other in contest.others)
    )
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


def _compares_tuning(findings: Findings) -> bool:
    return bool(findings.manifest.tuning and findings.comparison and findings.comparison.axis == TUNING)


def _verdicts(findings: Findings, told: set[Pair]) -> list[str]:
    if not findings.compared:
        return [] if any(contest.others for contest in findings.manifest.choices) else [_without_comparison(findings)]
    by_level = _by_level(findings, told)
    if sum(map(len, by_level)) <= _MOST_COMPARISONS:
        by_level = [[rival] for rivals in by_level for rival in rivals]
    return [_across_groups(findings, rivals) for rivals in by_level]


def _by_level(findings: Findings, told: set[Pair]) -> list[list[Result]]:
    """The rivals still to be told, for each value of the compared axis. Clear verdicts come first."""
    found = defaultdict(list)
    for rival in findings.compared:
        if findings.pair_of(rival, findings.metric) not in told:
            found[level(findings, rival), findings.manifest.tuning and rival.labels[TUNING]].append(rival)
    return sorted(found.values(), key=lambda rivals: min(_CLARITY[rival.verdict] for rival in rivals))


def level(findings: Findings, result: Result) -> str:
    assert findings.comparison
    return named({findings.comparison.axis: result.labels[findings.comparison.axis]})


def _comparison(findings: Findings, rival: Result, metric: str, verdict: str | None = None) -> str:
    """A rival against its baseline, as a clause. With `verdict`, that alone is given in place of the row's figures."""
    baseline, row = findings.baselines[rival.group_name], rival.metric(metric)
    assert row
    better, what = (pace(findings), quantity(findings)) if metric == findings.metric else (None, metric)
    names, ratio = (level(findings, rival), level(findings, baseline)), None if verdict else row.ratio
    said = claim(*names, ratio, verdict or row.verdict, better, what)
    if metric != findings.metric and not verdict:  # the terminal's table has no column for it
        said += f", at {figure(row.value)} against {figure(baseline.typical(metric)) or 'no value'}"
    return f"with {group}, {said}" if (group := findings.caption(rival.group)) else said


def _across_groups(findings: Findings, rivals: list[Result]) -> str:
    """All comparisons of one value of the compared axis."""
    if len(rivals) == 1:
        return sentence(_comparison(findings, rivals[0], findings.metric))
    name, baseline = level(findings, rivals[0]), level(findings, findings.baselines[rivals[0].group_name])
    words = ({} if pace(findings) else PLAIN_VERDICTS) | {"inconclusive": "undecided"}
    counts = Counter(words.get(rival.verdict, rival.verdict) for rival in rivals)
    verdicts = listed([f"{verdict} in {count}" for verdict, count in counts.most_common()])
    ratios = sorted(rival.row.ratio.value for rival in rivals if rival.row.ratio)
    ends = list(dict.fromkeys(size(ratio, pace(findings)) for ratio in (ratios[0], ratios[-1])))
    typical = f"from {' to '.join(ends)}" if ends[1:] else ends[0]
    tuning = f"{TUNING}={rivals[0].labels[TUNING]}" if findings.manifest.tuning else ""
    return given(tuning, f"against {baseline}, {name} is {verdicts} of {len(rivals)} settings, typically {typical}.")


def _misses(findings: Findings) -> list[str]:
    missed = [result for result in findings.results if result.misses]
    said = []
    for result in missed[:_MOST_COMPARISONS]:
        subject = findings.name_of(result) if findings.varied else "The model"
        why = result.first_miss.replace("missed the target of", "the target is")
        so = "It is slower than its baseline, and has no rank" if result.verdict == "slower" else "It has no rank"
        runs = f"{result.misses} of {len(result.trials)} runs"
        said.append(f"{subject} missed the quality target in {runs} ({why}). {so}.")
    winners = [
        f"{findings.name_of(rival)} is faster than its baseline, which missed it."
        for rival in findings.rivals
        if rival.verdict == "faster" and findings.baselines[rival.group_name].misses
    ]
    more = len(missed) - _MOST_COMPARISONS
    return said + winners[:_MOST_COMPARISONS] + [f"{more} more missed it too."] * (more > 0)


def _without_comparison(findings: Findings) -> str:
    ranked = sorted((result for result in findings.results if result.is_ranked), key=lambda result: result.value)
    has_misses = any(result.misses for result in findings.results)
    if not ranked:
        return "No configuration met the quality target in every run." if has_misses else "Nothing was measured."
    if _is_unlike_work(findings) and not findings.comparison:
        ends = (f"{figure(end.value)} {unit(findings)} with {findings.name_of(end)}" for end in (ranked[0], ranked[-1]))
        return f"The configurations do different work. Typical values run from {' to '.join(ends)}."
    best = ranked[-1 if findings.better == "higher" else 0]
    value = f"{figure(best.value)} {unit(findings)}" + (f" ({span})" if (span := interval(best.row.value)) else "")
    if len(findings.results) == 1:
        return f"The typical value is {value}."
    lack = "No ratio could be taken." if has_misses else "Nothing could be compared."
    lack = lack if findings.comparison else "For verdicts, add `compare` to the spec."
    return f"The best typical value is {value}, with {findings.name_of(best)}. {lack}"


def _is_unlike_work(findings: Findings) -> bool:
    """The quickest of such configurations is merely the smallest."""
    axes = (axis for axis in findings.varied if not (findings.manifest.tuning and axis == TUNING))
    return any(setting_behind(findings.manifest.kind, axis) in findings.traits.sizes for axis in axes)
