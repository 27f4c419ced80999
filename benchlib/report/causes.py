"""Explanations as lines, rows and a flame graph."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

from benchlib.core.settings import REVISION
from benchlib.core.stats import Estimate
from benchlib.report.answer import level
from benchlib.report.findings import Findings
from benchlib.report.wording import given, ratio_words
from benchlib.store.explanations import Cause, Explanation

CAUSE_COLUMNS = ("function", "file", "line", "share", "low", "high", "change", "caller", "note", "configuration")
_MOST_SHOWN = 6
_OF_REVISIONS = {"changed": "changed in this revision", "new": "new in this revision", "removed": "removed"}
_OF_RIVALS = {"changed": "differs between the two", "new": "only on this side", "removed": "only in the baseline"}


class Told(NamedTuple):
    """An explanation in words. Each line is a size, its interval, and what has that size."""

    heading: str
    lines: list[tuple[str, str, str]]
    remarks: list[str]
    explanation: Explanation


def told(findings: Findings) -> list[Told]:
    found = [_told(findings, explanation) for explanation in findings.explanations.found]
    if found and (more := findings.explanations.left_out):
        found[-1].remarks.append(f"{more} more were not profiled; narrow the matrix with --set to choose others.")
    return found


def terminal_lines(findings: Findings) -> Iterator[tuple[str, str | None]]:
    """With each line's style."""
    for heading, lines, remarks, _ in told(findings):
        yield "", None
        yield heading, "bold"
        widths = [max((len(line[column]) for line in lines), default=0) for column in (0, 1)]
        yield from ((f"  {size:>{widths[0]}} {ends:<{widths[1]}}  {what}", None) for size, ends, what in lines)
        yield from ((remark, None) for remark in remarks)


def _told(findings: Findings, explanation: Explanation) -> Told:
    causes, is_pair = explanation.causes, bool(explanation.baseline)
    unit = " points" if is_pair else "%"
    lines = [
        (f"{100 * cause.share.value:.1f}{unit}", _ends(cause.share), _described(findings, cause))
        for cause in causes[:_MOST_SHOWN]
    ]
    if rest := causes[_MOST_SHOWN:]:
        total = sum(cause.share.value for cause in rest)
        lines.append((f"{100 * total:.1f}{unit}", "", f"{len(rest)} more in causes.csv"))
    if causes and (left := explanation.unexplained) is not None:
        lines.append((f"{round(100 * left, 1) + 0:.1f}{unit}", "", "not explained" if is_pair else "elsewhere"))
    remarks = _remarks(explanation, findings.by_key[explanation.configuration].verdict != "equivalent")
    return Told(_heading(findings, explanation), lines, list(remarks), explanation)


def _heading(findings: Findings, explanation: Explanation) -> str:
    result = findings.by_key[explanation.configuration]
    if not explanation.baseline:
        return given(findings.caption(result.labels), "the time goes to:" if explanation.causes else "no profile.")
    rival, baseline = level(findings, result), level(findings, findings.by_key[explanation.baseline])
    if ratio := explanation.ratio:
        said = f"{rival} is {ratio_words(ratio, result.verdict, 'lower', baseline)}."
    elif ratio := explanation.profiled_ratio:
        said = f"under the profiler, {rival} is {_speed(ratio, baseline)}."
    else:
        said = f"{rival} against {baseline}:"
    return given(findings.caption(result.group), said)


def _speed(ratio: Estimate, against: str = "") -> str:
    return ratio_words(ratio, "slower" if ratio.value > 1 else "faster", "lower", against)


def _ends(share: Estimate) -> str:
    """Rounded outwards."""
    assert share.low is not None and share.high is not None
    return f"({math.floor(1000 * share.low) / 10:.1f} to {math.ceil(1000 * share.high) / 10:.1f})"


def _described(findings: Findings, cause: Cause) -> str:
    words = _OF_REVISIONS if findings.comparison and findings.comparison.axis == REVISION else _OF_RIVALS
    place, caller = cause.file and f"{cause.file}:{cause.line}", cause.caller and f"called from {cause.caller}"
    return ", ".join(filter(None, [cause.function, caller, place, words.get(cause.change), cause.note]))


def _remarks(explanation: Explanation, is_different: bool) -> Iterator[str]:
    if explanation.baseline and explanation.rounds and not explanation.causes:
        more = " For more, raise --explain-seconds." * is_different
        yield f"No cause stands out from the noise of {explanation.rounds} profiled rounds." + more
    yield from (f"{fact[0].upper()}{fact[1:].rstrip('.')}." for fact in explanation.facts)
    if explanation.ratio and (ratio := explanation.profiled_ratio):
        if explanation.is_distorted:
            yield f"Profiling changes the ratio: under the profiler it is {_speed(ratio)}, so the sizes are rough."
        elif explanation.causes and max(ratio.value, 1 / ratio.value) >= 1.5:
            yield "A point is 1% of the baseline's time."
    if explanation.obstacle:
        yield f"{'Only part of it was' if explanation.rounds else 'It was not'} profiled: {explanation.obstacle}."


def cause_json(cause: Cause) -> dict[str, Any]:
    place = {"function": cause.function, "file": cause.file or None, "line": cause.line or None}
    figures = dict(zip(("share", "low", "high"), cause.share, strict=True))
    return place | figures | {name: getattr(cause, name) or None for name in ("change", "caller", "note")}


def cause_rows(findings: Findings) -> Iterator[dict[str, Any]]:
    for explanation in findings.explanations.found:
        labels = findings.by_key[explanation.configuration].labels
        for cause in explanation.causes:
            yield labels | cause_json(cause) | {"configuration": explanation.configuration}


def explanations_json(findings: Findings) -> Iterator[dict[str, Any]]:
    for explanation in findings.explanations.found:
        result, baseline = findings.by_key[explanation.configuration], findings.by_key.get(explanation.baseline or "")
        yield {
            "settings": result.labels | result.choice,
            "baseline": baseline.labels | baseline.choice if baseline else None,
            "rounds": explanation.rounds,
            "causes": list(map(cause_json, explanation.causes)),
            "unexplained": explanation.unexplained,
            "profiled_ratio": explanation.profiled_ratio.value if explanation.profiled_ratio else None,
            "profiling_changes_ratio": explanation.is_distorted,
            "facts": explanation.facts,
            "obstacle": explanation.obstacle or None,
        }


def flame_boxes(explanation: Explanation) -> Iterator[dict[str, Any]]:
    """Places in percent of the graph's width. A box's colour is the stronger, the more of it is a clear difference."""
    whole = sum((box.before + box.after) / 2 for box in explanation.boxes if not box.depth)
    for box in explanation.boxes:
        width = (box.before + box.after) / 2
        said = f"{box.after:.1%} of the time"
        tone, strength = "plain", 35.0
        if explanation.baseline:
            said = f"{box.before:.1%} of the baseline's time before, {box.after:.1%} after"
            tone = "unclear" if not box.clear else "grew" if box.clear > 0 else "shrank"
            said += f"; {100 * box.clear:+.1f} points belong to named causes" if box.clear else "; no clear difference"
            strength = 18 + 52 * min(abs(box.clear) / width, 1) ** 0.5
        title = f"{', '.join(filter(None, [box.name, box.place]))}: {said}"
        extent = {"left": 100 * box.start / whole, "width": 100 * width / whole, "depth": box.depth}
        yield extent | {"name": box.name, "title": title, "tone": tone, "strength": round(strength)}
