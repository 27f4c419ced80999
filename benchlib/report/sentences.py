"""The answer in plain words."""

import math
from collections import Counter, defaultdict

from benchlib.report.diagnosis import diagnoses
from benchlib.report.findings import Findings, Result

_RELATIONS = {
    "faster": "faster than",
    "slower": "slower than",
    "equivalent": "equivalent to",
    "inconclusive": "not clearly different from",
}
_METRIC_WORDS = {
    "samples_per_s": "samples/s",
    "seconds_to_quality": "seconds to quality",
    "latency_ms": "ms of latency",
    "seconds_per_batch": "seconds per batch",
    "tflops": "TFLOP/s",
}
_QUANTITIES = {"seconds_to_quality": "time to quality", "latency_ms": "latency", "seconds_per_batch": "time"}
_MOST_DETAILS = 8


def figure(value: float | str | None, digits: int = 3) -> str:
    """So many significant digits, or all those before the point."""
    if value is None or value == "":
        return ""
    number = float(value)
    if not 1e-4 <= abs(number) < 1e15:
        return f"{number:.{digits}g}"
    return f"{number:,.{max(0, digits - 1 - math.floor(math.log10(abs(number))))}f}"


def span(low: str, high: str) -> str:
    digits = next((digits for digits in (3, 4, 5) if figure(low, digits) != figure(high, digits)), 3)
    return f"{figure(low, digits)} to {figure(high, digits)}" if low else ""


def unit(findings: Findings) -> str:
    return _METRIC_WORDS.get(findings.metric, findings.metric)


def quantity(findings: Findings) -> str:
    """What a ratio is of."""
    return _QUANTITIES.get(findings.metric) or unit(findings)


def answer(findings: Findings) -> list[str]:
    """One sentence for each rival of the baseline, and any that a reader must not miss."""
    manifest = findings.manifest
    sentences = _rivals(findings) if findings.compared else [_without_comparison(findings)]
    if (
        any(each.is_ranked for each in findings.compared)
        and len(findings.baselines) > 1
        and manifest["kind"] != "command"
        and not _is_unlike_work(findings)
    ):
        sentences.append(_best(findings))
    sentences += _misses(findings)
    if diagnosed := diagnoses(findings):
        best = max(diagnosed, key=lambda each: each.result.number("value") or 0)
        sentences.append(best.sentence)
    if manifest["smoke"]:
        sentences = ["This is a smoke run: it only tries the spec out, and its numbers mean nothing."]
    if manifest["gate"]:
        sentences.append(f"{manifest['gate'].capitalize()}.")
    if manifest["failed"]:
        fate = "give no time" if manifest["kind"] == "train" else "count in no figure"
        total = sum(len(result.trials) for result in findings.results)
        sentences.append(f"{manifest['failed']} of {total} trials failed and {fate}.")
    return sentences


def details(findings: Findings) -> list[str]:
    """The comparisons that `answer` only counts, while they are few enough to read."""
    if findings.manifest["smoke"] or len(findings.baselines) < 2 or len(findings.compared) > _MOST_DETAILS:
        return []
    said = answer(findings)
    return [sentence for result in findings.compared if (sentence := _comparison(findings, result)) not in said]


def _misses(findings: Findings) -> list[str]:
    missed = [result for result in findings.results if result.misses]
    sentences = []
    for result in missed[:_MOST_DETAILS]:
        subject = result.name if result.labels else "The model"
        why = result.described["first_miss"].replace("missed the target of", "the target is")
        so = "It is slower than its baseline, and has no rank" if result.verdict == "slower" else "It has no rank"
        sentences.append(
            f"{subject} missed the quality target in {result.misses} of {len(result.trials)} runs ({why}). {so}."
        )
    winners = [result for result in findings.results if result.verdict == "faster" and not result.row["ratio"]]
    sentences += [f"{result.name} is faster than its baseline, which missed it." for result in winners[:_MOST_DETAILS]]
    return sentences + ([f"{len(missed) - _MOST_DETAILS} more missed it too."] if missed[_MOST_DETAILS:] else [])


def _comparison(findings: Findings, result: Result) -> str:
    baseline, row = findings.baselines[result.group], result.row
    opening = f"With {result.group}, " if result.group else ""
    claim = f"{_level(findings, result)} is {_RELATIONS[result.verdict]} {_level(findings, baseline)}"
    interval = f" (95% interval {span(row['ratio_low'], row['ratio_high'])})" if row["ratio_low"] else ""
    ratio = f"{figure(row['ratio'])} times the {quantity(findings)}{interval}"
    note = f" Note: {row['note']}." if row["note"] else ""
    return f"{opening}{claim}: {ratio}, {figure(row['value'])} against {figure(baseline.row['value'])}.{note}"


def _rivals(findings: Findings) -> list[str]:
    by_level = defaultdict(list)
    for result in findings.compared:
        by_level[_level(findings, result)].append(result)
    return [
        _comparison(findings, results[0]) if len(results) == 1 else _across_groups(findings, results)
        for results in by_level.values()
    ]


def _across_groups(findings: Findings, results: list[Result]) -> str:
    level, baseline = _level(findings, results[0]), _level(findings, findings.baselines[results[0].group])
    counts = Counter(result.verdict for result in results)
    (leading, count), *others = sorted(counts.items(), key=lambda item: (item[0] == "inconclusive", -item[1]))
    extent = f"{count} of {len(results)}" if others else "both" if count == 2 else f"all {count}"
    rest = "".join(f" and {verdict} in {times}" for verdict, times in others)
    ratios = [float(result.row["ratio"]) for result in results]
    ratios_text = " to ".join(dict.fromkeys([figure(min(ratios)), figure(max(ratios))]))
    distinct = list(dict.fromkeys(result.row["note"] for result in results if result.row["note"]))
    notes = f" Note: {distinct[0]}." if distinct else ""
    notes += " The report's table has more notes." if len(distinct) > 1 else ""
    return (
        f"{level} is {_RELATIONS[leading]} {baseline} in {extent} compared settings{rest}, "
        f"at {ratios_text} times the {quantity(findings)}.{notes}"
    )


def _without_comparison(findings: Findings) -> str:
    if not any(result.is_ranked for result in findings.results):
        if any(result.misses for result in findings.results):
            return "No configuration met the quality target in every run."
        return "Nothing was measured; the reasons are below."
    if len(findings.results) == 1:
        return _best(findings)
    if _is_unlike_work(findings) and not findings.comparison:
        return _range(findings)
    advice = (
        "No ratio could be taken." if any(each.misses for each in findings.results) else "Nothing could be compared."
    )
    advice = advice if findings.comparison else "For verdicts, add `compare` to the spec."
    return f"{_best(findings)} {advice}"


def _is_unlike_work(findings: Findings) -> bool:
    """The quickest of such configurations is merely the smallest."""
    sizes = ("model", "batch_size", "image_size", "input_shape", "mode", "kernel", "direction")
    varied = (axis for axis in findings.axes if len({result.labels[axis] for result in findings.results}) > 1)
    return findings.manifest["kind"] in ("step", "kernel") and any(axis.partition(".")[0] in sizes for axis in varied)


def _range(findings: Findings) -> str:
    measured = sorted((each for each in findings.results if each.is_ranked), key=lambda each: float(each.row["value"]))
    ends = (f"{figure(each.row['value'])} {unit(findings)} with {each.name}" for each in (measured[0], measured[-1]))
    return f"The configurations do different work. Typical values run from {' to '.join(ends)}."


def _best(findings: Findings) -> str:
    measured = [result for result in findings.results if result.is_ranked]
    best = (max if findings.better == "higher" else min)(measured, key=lambda result: float(result.row["value"]))
    interval = f" (95% interval {span(best.row['low'], best.row['high'])})" if best.row["low"] else ""
    value = f"{figure(best.row['value'])} {unit(findings)}{interval}"
    caveat = f" Note: {best.row['note']}." if best.row["note"] else ""
    if len(findings.results) == 1:
        return f"The typical value is {value}.{caveat}"
    return f"The best typical value is {value}, with {best.name}.{caveat}"


def _level(findings: Findings, result: Result) -> str:
    assert findings.comparison
    axis = findings.comparison["axis"]
    return result.labels[axis] if axis in ("loader", "dataset", "framework") else f"{axis}={result.labels[axis]}"
