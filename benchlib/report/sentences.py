"""The answer in plain words."""

from collections import Counter, defaultdict

from benchlib.kinds import setting_behind
from benchlib.report.assurance import assurances
from benchlib.report.caveats import caveat_sentences
from benchlib.report.diagnosis import diagnoses
from benchlib.report.findings import Findings, Result
from benchlib.report.gains import gains
from benchlib.report.history import history_details
from benchlib.report.influence import most_influence
from benchlib.report.payback import payback_sentences
from benchlib.report.recommendation import recommendation
from benchlib.report.reservations import with_reservations
from benchlib.report.scaling import scaling_sentences
from benchlib.report.shares import share_sentences
from benchlib.report.watched import watched
from benchlib.report.wording import change, changes, figure, interval, level, quantity, relation, unit
from benchlib.spec.model import TUNING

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
