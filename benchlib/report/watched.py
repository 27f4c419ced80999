"""In words: the values and verdicts of the metrics that a spec watches."""

from collections import Counter
from collections.abc import Iterator

from benchlib.report.findings import Findings, Result
from benchlib.report.wording import change, figure, level
from benchlib.results.gates import PLAIN_VERDICTS

_MOST_SPELT_OUT = 4
_GRAVEST_FIRST = ("worse", "better", "", "inconclusive", "equivalent")


def watched_verdict(result: Result, metric: str) -> str:
    row = result.metric(metric)
    return PLAIN_VERDICTS.get(row.verdict, row.verdict) if row and row.verdict else ""


def watched(findings: Findings) -> Iterator[str]:
    rivals = [
        result
        for result in findings.results
        if result.verdict != "baseline" and result.group_name in findings.baselines
    ]
    for metric in [] if findings.manifest.smoke else findings.watched:
        known = [(watched_verdict(result, metric), result) for result in rivals if result.typical(metric) is not None]
        known.sort(key=lambda pair: _GRAVEST_FIRST.index(pair[0]))
        if not known:
            yield f"{metric} could not be compared."
        elif known[_MOST_SPELT_OUT:]:
            counts = Counter(verdict or "not compared" for verdict, _ in known)
            yield f"{metric} is {' and '.join(f'{word} in {count} of {len(known)}' for word, count in counts.items())}."
        yield from (_one(findings, result, metric) for _, result in known[:_MOST_SPELT_OUT])


def _one(findings: Findings, result: Result, metric: str) -> str:
    row, baseline = result.metric(metric), findings.baselines[result.group_name]
    assert row
    opening = f"With {result.group_name}, " if result.group_name else ""
    values = f"{figure(row.value)} for {level(findings, result)} against "
    values += f"{figure(baseline.typical(metric)) or 'no value'} for {level(findings, baseline)}"
    how_much = f", {change(row.ratio, '')}" if row.ratio else ""
    note = f" Note: {row.note}." if row.note and row.note not in result.row.note else ""
    return f"{opening}{metric} is {watched_verdict(result, metric) or 'not compared'}: {values}{how_much}.{note}"
