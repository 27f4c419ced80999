"""Each configuration's typical values, and its ratios to the baseline."""

from collections import Counter
from dataclasses import dataclass, field

from benchlib.core import stats
from benchlib.core.contracts import Metric
from benchlib.core.settings import digest
from benchlib.spec.model import Comparison
from benchlib.support.records import Record

STORED_RESULTS = (
    "compared with stored results: not all trials shared their rounds, so a change in the machine "
    "could pass for a difference; to measure afresh run `benchlib clean --trials SPEC`"
)


@dataclass
class Measured:
    """A configuration with its records."""

    key: str
    labels: dict[str, str]
    group: dict[str, str]
    records: list[Record]

    def values(self, metric: str) -> dict[tuple[int, int], float]:
        """Its valid measurements, by the round that each was taken in."""
        valid = [record for record in self.records if record["status"] == "ok" and metric in record["metrics"]]
        kept = valid[-1:] if metric in self.gathered("measured_once") else valid
        return {(record["repeat"], record["attempt"]): record["metrics"][metric] for record in kept}

    def why_not(self, metric: str) -> list[str]:
        return list(dict.fromkeys(each["unmeasured"][metric] for each in self.records if metric in each["unmeasured"]))

    @property
    def first_valid(self) -> Record:
        return next(record for record in self.records if record["status"] == "ok")

    def gathered(self, part: str) -> list[str]:
        return list(dict.fromkeys(text for record in self.records for text in record[part]))


@dataclass
class Row:
    configuration: str
    metric: str
    n: int
    value: stats.Estimate | None = None
    ratio: stats.Estimate | None = None
    verdict: str | None = None
    # Whether the verdict rests on enough trials to be one.
    judged: bool = False
    notes: list[str] = field(default_factory=list)


@dataclass
class Summary:
    rows: list[Row]
    comparisons: int

    def gate_failure(self, fail_if: list[str]) -> str | None:
        verdicts = Counter(row.verdict for row in self.rows if row.judged)
        if fail_if and not verdicts:
            return f"the gate compared nothing; it needs {stats.FEWEST_FOR_VERDICT} valid trials on both sides"
        tripped = [f"{verdicts[verdict]} {verdict}" for verdict in fail_if if verdicts[verdict]]
        return f"the gate tripped: {', '.join(tripped)}" if tripped else None


def summarise(configurations: list[Measured], headline: Metric, comparison: Comparison | None) -> Summary:
    baselines = {
        digest(each.group): each
        for each in configurations
        if comparison and each.labels[comparison.axis] == comparison.baseline
    }
    comparisons = sum(baselines.get(digest(each.group), each) is not each for each in configurations)
    alpha = stats.ALPHA / max(comparisons, 1)  # Bonferroni: 5% for the whole spec
    rows = []
    for each in configurations:
        baseline = baselines.get(digest(each.group))
        valid = [record for record in each.records if record["status"] == "ok"]
        metrics = (metric for part in ("metrics", "unmeasured") for record in valid for metric in record[part])
        for metric in dict.fromkeys([headline.name, *metrics]):
            row = _typical(each, metric)
            if metric == headline.name:
                row.notes += each.gathered("caveats")
            if comparison and row.value:
                _compare(row, each, baseline, alpha)
                if metric == headline.name:
                    _judge(row, each, baseline, headline, comparison.tolerance)
            rows.append(row)
    return Summary(rows, comparisons)


def _typical(each: Measured, metric: str) -> Row:
    values = list(each.values(metric).values())
    row = Row(each.key, metric, len(values))
    if lost := [record for record in each.records if record["status"] != "ok"]:
        row.notes.append(f"{len(lost)} of {len(each.records)} trials {lost[0]['status']}: {lost[0]['reason']}")
    if values and min(values) > 0:
        row.value = stats.typical(values)
    elif values:
        row.value = stats.mean(values)
        row.notes.append("an arithmetic mean with no ratio, since not all values are above zero")
    if metric in each.gathered("measured_once"):
        row.notes.append("measured once, at conversion")
    elif len(values) == 1:
        row.notes.append("one trial gives no interval")
    row.notes += each.why_not(metric)
    return row


def _compare(row: Row, each: Measured, baseline: Measured | None, alpha: float) -> None:
    ours, theirs = each.values(row.metric), baseline.values(row.metric) if baseline else {}
    if not theirs:
        row.notes.append("its baseline has no valid trial" if baseline else "its group has no baseline")
    elif min(*ours.values(), *theirs.values()) <= 0:
        row.notes += [] if min(ours.values()) <= 0 else ["no ratio, since the baseline is not above zero"]
    elif each is baseline:
        row.ratio = stats.Estimate(1.0)
    elif ours.keys() == theirs.keys():
        row.ratio = stats.paired_ratio(list(ours.values()), [theirs[key] for key in ours], alpha)
    else:
        row.ratio = stats.unpaired_ratio(list(ours.values()), list(theirs.values()), alpha)
        attempts = dict(theirs.keys())
        if any(attempts.get(repeat, attempt) != attempt for repeat, attempt in ours):
            row.notes.append(STORED_RESULTS)


def _judge(row: Row, each: Measured, baseline: Measured | None, headline: Metric, tolerance: float) -> None:
    if each is baseline:
        row.verdict = "baseline"
    elif baseline and row.ratio:
        row.notes += [f"the baseline {caveat}" for caveat in baseline.gathered("caveats") if caveat not in row.notes]
        row.notes += _unasked_differences(each.first_valid, baseline.first_valid)
        row.judged = min(row.n, len(baseline.values(row.metric))) >= stats.FEWEST_FOR_VERDICT
        row.verdict = stats.verdict(row.ratio, headline.better, tolerance) if row.judged else "inconclusive"
        if not row.judged:
            row.notes.append(f"a verdict needs {stats.FEWEST_FOR_VERDICT} valid trials on both sides")


def _unasked_differences(ours: Record, theirs: Record) -> list[str]:
    notes = []
    for name, value in ours["observed"].items():
        other = theirs["observed"].get(name, value)
        if other != value and name != "disk" and None in (ours["settings"].get(name), theirs["settings"].get(name)):
            notes.append(f"ran with {name} {value}, and the baseline with {other}")
        elif other != value and name == "disk" and ours["settings"]["data_dir"] == theirs["settings"]["data_dir"]:
            notes.append(
                f"read from the disk at {value}, and the baseline from {other}; put both on one with `data_dir`"
            )
    return notes
