"""What to use, in as strong words as the trials allow."""

from collections import Counter
from typing import Any

from benchlib.core.settings import caption, without
from benchlib.core.stats import FEWEST_FOR_VERDICT
from benchlib.report.findings import Findings, Result
from benchlib.report.wording import figure, interval, listed, quantity
from benchlib.spec.model import TUNING

_MOST_SPELT_OUT = 3


def recommendation(findings: Findings) -> list[str]:
    """Empty where the spec offers no choice."""
    manifest = findings.manifest
    if manifest["smoke"]:
        return []
    if findings.comparison and findings.comparison["fail_if"]:
        return [_gate(findings)]
    contests = manifest["choices"]
    if len(contests) > _MOST_SPELT_OUT:
        return [_tally(findings, contests) + _reservations(findings, contests)]
    return [_in(each["circumstances"], _advice(findings, each)) for each in contests]


def _gate(findings: Findings) -> str:
    if gate := findings.manifest["gate"]:
        return f"{gate[0].upper()}{gate[1:]}."
    if findings.manifest["failed"]:
        return "The gate fails, since trials failed."
    unjudged = listed([each.name for each in findings.results if not each.verdict])
    return f"The gate passed, but could not judge {unjudged}." if unjudged else "The gate passed."


def _in(circumstances: dict[str, str], advice: str) -> str:
    return f"With {caption(circumstances)}, {advice}" if caption(circumstances) else advice[0].upper() + advice[1:]


def _name(findings: Findings, result: Result, contest: dict[str, Any]) -> str:
    left_out = {*contest["circumstances"], *([TUNING] if findings.manifest["tuning"] else [])}
    return caption(without(result.labels, *left_out) | result.choice)


def _advice(findings: Findings, contest: dict[str, Any]) -> str:
    if not contest["best"]:
        return f"nothing can be recommended: that takes {FEWEST_FOR_VERDICT} or more trials, all valid and on target."
    best, others = findings.by_key[contest["best"]], contest["others"]
    name = _name(findings, best, contest)
    close = [each for each in others if each["standing"] != "slower"]
    rivals = listed([_name(findings, findings.by_key[each["key"]], contest) for each in close])
    if not others:
        why = "the only one whose trials all count" if contest["unfit"] else "the default, and no trial showed a better"
        advice = f"use {name}: it is {why}."
    elif not close:
        runner_up, (ratio, low, high) = findings.by_key[others[0]["key"]], others[0]["lead"]
        lead = f"{figure(ratio)} times the {quantity(findings)}{interval(low, high)}"
        advice = f"use {name}: it has {lead} of {'the next best, ' * bool(others[1:])}"
        advice += f"{_name(findings, runner_up, contest)}."
    elif len(close) == len(others) and all(each["standing"] == "equivalent" for each in close):
        advice = f"any will do: {name} is equivalent to {rivals}."
    elif len(close) == len(others):
        advice = f"there is no clear winner: {name} leads, but these trials cannot tell it from {rivals}."
    else:
        advice = f"use {name}, or else {rivals}: the first leads, but not clearly."
    return advice + _reservations(findings, [contest])


def _reservations(findings: Findings, contests: list[dict[str, Any]]) -> str:
    notes = [findings.by_key[each["best"]].row["note"] for each in contests if each["best"]]
    notes += [note for each in contests for other in each["others"] for note in other["notes"]]
    unfit = sum(each["unfit"] for each in contests if each["others"] or contests[1:])
    left_out = f" That leaves out {unfit} without full, valid results." if unfit else ""
    return left_out + "".join(f" Note: {note}." for note in [*filter(None, dict.fromkeys(notes))][:_MOST_SPELT_OUT])


def _tally(findings: Findings, contests: list[dict[str, Any]]) -> str:
    """The winners, where there are too many circumstances to go through."""
    wins = Counter[str]()
    for each in contests:
        if each["others"] and all(other["standing"] == "slower" for other in each["others"]):
            wins[_name(findings, findings.by_key[each["best"]], each)] += 1
    axes = listed([axis for axis in contests[0]["circumstances"] if axis in findings.varied])
    if not wins:
        return f"No configuration is the clear best for any value of {axes}."
    ranked = wins.most_common()
    if ranked[0][1] == len(contests):
        return f"Use {ranked[0][0]}: it is the clear best in all {len(contests)} cases of {axes}."
    counted = listed([f"{name} in {count}" for name, count in ranked], "; ")
    undecided = len(contests) - wins.total()
    rest = f" In {undecided} there is none." if undecided else ""
    return f"Of {len(contests)} cases of {axes}, the clear best is {counted}.{rest}"
