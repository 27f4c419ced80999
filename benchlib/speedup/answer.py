"""What a search found, as JSON and in words. The words are made from the JSON."""

import math
import os
from collections.abc import Iterator
from typing import Any

from benchlib.core.scripts import DATA, PARTS, REST, Site
from benchlib.core.stats import Estimate
from benchlib.report.wording import figure
from benchlib.speedup.edits import edits_of, source_of
from benchlib.speedup.search import ADVISED, NO_GAIN, OTHER_NUMBERS, OUTDONE, UNCONFIRMED, Finding, Search
from benchlib.store.secrets import Secrets

Json = dict[str, Any]

_PART_NAMES = {DATA: "waiting for data", REST: "the rest"}
_LONGEST_SOURCE = 90
_LIMITS = (
    "These few steps cannot show how the training ends, what happens in later epochs or in evaluation, "
    "or the speed on another machine."
)


def as_json(search: Search) -> Json:
    metrics, survey = search.surveyed.metrics, search.survey
    # The split leaves out the restarts of workers, which are a wait for data too.
    restart = metrics["worker_restart_share"]
    shares = {part: metrics[f"{part}_share"] * (1 - restart) for part in PARTS if f"{part}_share" in metrics}
    shares |= {DATA: shares[DATA] + restart} if shares else {}
    answer = {
        "seconds_per_step": search.step._asdict(),
        "device": survey.device,
        "threads": survey.threads,
        "shares": shares,
        "bottleneck": max(shares, key=shares.__getitem__, default=None),
        "lines": [_place(site) | {"share": share * (1 - restart)} for site, share in survey.lines],
        **{f"{name}_seconds": metrics.get(f"{name}_seconds") for name in ("startup", "evaluation", "checkpoint")},
        "changes": [_finding(each, search) for each in sorted(search.findings, key=_best_first)],
        "together": _finding(search.together, search) if search.together else None,
        "compiling_is_untried": not (search.may_compile or survey.is_compiled),
        "warnings": search.warnings,
    }
    return answer | {"answer": "\n".join(_sentences(answer))}


def _best_first(finding: Finding) -> float:
    return finding.ratio.value if finding.ratio else finding.tried_ratio or math.inf


def _finding(finding: Finding, search: Search) -> Json:
    edits = edits_of(finding.changes, search.survey) if finding.fate in (ADVISED, OTHER_NUMBERS) else []
    return {
        "change": finding.text,
        "fate": finding.fate,
        "reason": finding.reason or None,
        **dict(zip(("ratio", "low", "high"), finding.ratio or (None, None, None), strict=True)),
        "rounds": finding.rounds,
        "short_try_ratio": finding.tried_ratio,
        "proof": finding.proof or None,
        "pays_from_step": finding.pays_from,
        "edits": [_place(edit.site) | {"action": edit.action} for edit in edits],
    }


def _place(site: Site | None) -> Json:
    if not (site and site.file):
        return dict.fromkeys(("file", "line", "source"))
    file = min(os.path.relpath(site.file), site.file, key=len)
    return {"file": file, "line": site.line, "source": Secrets.known().labelled(source_of(site))}


def _sentences(answer: Json) -> Iterator[str]:
    yield from _step(answer)
    changes = answer["changes"]
    advised, precisions = ([each for each in changes if each["fate"] == fate] for fate in (ADVISED, OTHER_NUMBERS))
    yield ""
    if together := answer["together"]:
        yield f"With these edits together, a step takes {_gain(together)}{_payback(together)}."
        yield f"It trains the same: {together['proof']}."
    elif advised:
        yield "This edit is proven to help."
    else:
        largest = _PART_NAMES.get(answer["bottleneck"]) or str(answer["bottleneck"] or "")
        if answer["bottleneck"] == REST and answer["lines"]:
            largest += ", above all {file}:{line}".format(**answer["lines"][0])
        yield "No edit is proven to help." + f" The bottleneck is {largest}." * bool(largest)
    for change in advised:
        yield from _edits(change)
    if precisions:
        yield from ("", "These are faster too, but change the numbers, so check the quality of a whole training:")
    for change in precisions:
        yield from _edits(change)
    if others := [each for each in changes if each not in (*advised, *precisions)]:
        yield from ("", "Also tried:", *(f"  {each['change']}: {_fate(each)}" for each in others))
    yield ""
    yield from [_LIMITS] * bool(advised)
    yield from ["torch.compile was not tried, since that takes minutes; add --compile."] * answer[
        "compiling_is_untried"
    ]
    yield from (f"warning: {warning}" for warning in answer["warnings"])


def _step(answer: Json) -> Iterator[str]:
    step = Estimate(**answer["seconds_per_step"])
    ends = f" ({figure(1000 * step.low)} to {figure(1000 * step.high)})" if step.low and step.high else " in one run"
    threads = f"{answer['threads']} thread{'s' * (answer['threads'] > 1)}"
    place = threads if answer["device"] == "cpu" else answer["device"]
    yield f"A step takes {figure(1000 * step.value)} ms{ends}, on {place}."
    for part, share in answer["shares"].items():
        yield f"  {share:4.0%}  {_PART_NAMES.get(part, part)}"
    for line in answer["lines"]:
        yield f"        {line['share']:4.0%}  {line['file']}:{line['line']}  {line['source'][:_LONGEST_SOURCE]}"
    if not answer["shares"]:
        yield "The script ended before its step could be split."
    apart = [f"Start-up takes {figure(answer['startup_seconds'], 2)} s."]
    for name, one in (("evaluation", "An evaluation"), ("checkpoint", "A checkpoint")):
        seconds = answer[f"{name}_seconds"]
        apart.append(f"No {name} was met." if seconds is None else f"{one} takes {figure(seconds, 2)} s.")
    yield " ".join(apart)


def _edits(change: Json) -> Iterator[str]:
    yield from ("", f"{change['change']}: {_gain(change)}{_payback(change)}")
    for edit in change["edits"]:
        yield (
            f"  {edit['file']}:{edit['line']}: {edit['action']}" if edit["file"] else f"  the command: {edit['action']}"
        )
        yield from [f"      {edit['source'][:_LONGEST_SOURCE]}"] if edit["source"] else ()
    yield from [f"  It trains the same: {change['proof']}."] if change["proof"] else ()


def _gain(change: Json) -> str:
    """The interval is rounded outwards."""
    least, most = math.floor(100 * (1 - change["high"])), math.ceil(100 * (1 - change["low"]))
    return f"{1 - change['ratio']:.0%} less time ({least}% to {most}%)"


def _payback(change: Json) -> str:
    return f", which pays for compiling from step {change['pays_from_step']:,}" if change["pays_from_step"] else ""


def _fate(change: Json) -> str:
    if change["fate"] in (NO_GAIN, OUTDONE):
        return f"{change['fate']}, with {change['short_try_ratio']:.2f} times the time in one short try"
    if change["fate"] == UNCONFIRMED and change["ratio"]:
        ends = f" ({change['low']:.2f} to {change['high']:.2f})" if change["low"] else ""
        return f"{UNCONFIRMED}, with {change['ratio']:.2f} times the time{ends} in {change['rounds']} rounds"
    return ", since ".join(filter(None, [change["fate"], change["reason"]]))
