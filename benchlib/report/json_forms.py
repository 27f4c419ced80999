"""Results for programs: the answer, which answer.schema.json describes, and the files that CI trackers read."""

from collections import defaultdict
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from benchlib.core.settings import COMMIT, COMMIT_SUBJECT, caption
from benchlib.core.stats import Estimate
from benchlib.core.text import printable
from benchlib.report.answer import answer
from benchlib.report.causes import explanations_json
from benchlib.report.caveats import caveat_sentences
from benchlib.report.findings import Findings, Result
from benchlib.report.suites import unlike_of
from benchlib.report.wording import interval
from benchlib.results.verdicts import Row

SCHEMA = Path(__file__).with_name("answer.schema.json")
Json = dict[str, Any]


def spec_json(findings: Findings) -> Json:
    return {
        "name": findings.name,
        "answer": "\n".join(map(printable, answer(findings))),
        "gate": findings.gate,
        "failures": [
            {
                "settings": failure.labels,
                "status": failure.status,
                "reason": failure.reason,
                "trials": failure.count,
                "log": str(findings.root / failure.log),
            }
            for failure in findings.failures
        ],
        "comparisons": list(_between_commits(findings) if findings.manifest.route else _with_baselines(findings)),
        "values": [
            {"settings": result.labels | result.choice, "metric": row.metric, "trials": row.n}
            | _in_own_unit(findings, row)._asdict()
            for result, row in _measured(findings)
        ],
        "explanations": list(explanations_json(findings)),
        "warnings": caveat_sentences(findings),
        "carry_on": findings.manifest.carry_on or None,
        "smoke": findings.manifest.smoke,
    }


def bencher_files(specs: list[Findings]) -> dict[str, Any]:
    """Bencher Metric Format, version 0: https://bencher.dev/bmf.json."""
    benchmarks: dict[str, Json] = defaultdict(dict)
    for findings in specs:
        for result, row in _measured(findings):
            figures = zip(("value", "lower_value", "upper_value"), _in_own_unit(findings, row), strict=True)
            measure = {name: number for name, number in figures if number is not None}
            benchmarks[_benchmark_name(findings, result)][row.metric] = measure
    return {"bencher.json": benchmarks} if benchmarks else {}


def action_benchmark_files(specs: list[Findings]) -> dict[str, Any]:
    """A file for each direction, named after the `tool` by which github-action-benchmark reads it."""
    files = defaultdict(list)
    for findings in specs:
        watches = findings.comparison.watch if findings.comparison else []
        directions = {watch.metric: watch.better for watch in watches} | {findings.metric: findings.better}
        for result, row in _measured(findings):
            estimate = _in_own_unit(findings, row)
            name = _benchmark_name(findings, result) + f" ({row.metric})" * (row.metric != findings.metric)
            entry = {"name": name, "unit": row.metric, "value": estimate.value}
            entry |= {"range": ends} if (ends := interval(estimate)) else {}
            entry["extra"] = "\n".join([f"trials: {row.n}", *row.notes, *result.warnings])
            files[f"custom{'Smaller' if directions[row.metric] == 'lower' else 'Bigger'}IsBetter.json"].append(entry)
    return files


def _benchmark_name(findings: Findings, result: Result) -> str:
    """A tracker follows a benchmark by its name, so this holds nothing that a run decides."""
    return ": ".join(filter(None, [findings.name, caption(result.labels)]))


def _measured(findings: Findings) -> Iterator[tuple[Result, Row]]:
    """The headline and the watched metrics, where they have a value."""
    for result in findings.results:
        rows = map(result.metric, [findings.metric, *findings.watched])
        yield from ((result, row) for row in rows if row and row.value)


def _in_own_unit(findings: Findings, row: Row) -> Estimate:
    """The unit that suits a table may change from run to run. That in the metric's name does not."""
    assert row.value
    scale = findings.scale if row.metric == findings.metric else 1
    return Estimate(*(end and float(f"{end * scale:.12g}") for end in row.value))  # type: ignore[arg-type]


def _with_baselines(findings: Findings) -> Iterator[Json]:
    for rival in findings.rivals:
        baseline = findings.baselines[rival.group_name]
        for metric in [findings.metric, *findings.watched]:
            row = rival.metric(metric) or Row(rival.key, metric, 0, notes=["no trial has this metric"])
            ours, theirs = (result.labels | result.choice for result in (rival, baseline))
            compared = _comparison(ours, theirs, metric, row.ratio, row.verdict, row.notes)
            yield compared | ({"unlike": unlike} if (unlike := unlike_of(rival)) else {})


def _between_commits(findings: Findings) -> Iterator[Json]:
    """Only fresh rounds give a history or a bisection its verdicts."""
    assert findings.manifest.route
    subjects = {stop.commit: stop.subject for stop in findings.manifest.route.stops}
    for row in (row for row in findings.extra_tables[findings.manifest.route.command] if row["against"]):
        new, old = ({COMMIT: row[side], COMMIT_SUBJECT: subjects[row[side]]} for side in ("commit", "against"))
        ratio = Estimate(row["ratio"], row["ratio_low"], row["ratio_high"])
        compared = _comparison(new, old, findings.metric, ratio, row["verdict"], [row["note"]] if row["note"] else [])
        yield compared | ({"part": row["part"]} if "part" in row else {})


def _comparison(
    settings: Json, baseline: Json, metric: str, ratio: Estimate | None, verdict: str | None, notes: list[str]
) -> Json:
    figures = dict(zip(("ratio", "low", "high"), ratio or (None, None, None), strict=True))
    return {"settings": settings, "baseline": baseline, "metric": metric, **figures, "verdict": verdict, "notes": notes}
