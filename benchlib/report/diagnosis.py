"""Whether loading is the bottleneck, and what to change."""

from dataclasses import dataclass
from statistics import fmean

from benchlib.report.findings import Findings, Result
from benchlib.report.wording import given

_PARTS = {
    "compute": "compute_seconds",
    "preparation stall": "preparation_stall_seconds",
    "fetch stall": "fetch_stall_seconds",
}
# MLPerf Storage's bar for a loader that keeps up.
_BUSY_ENOUGH = 0.9
_CORES_FULL = 0.85


@dataclass
class Diagnosis:
    result: Result
    circumstances: str
    # Arithmetic means, so that they add up to the epoch.
    parts: dict[str, float]
    cores: int
    # The same with more workers was measured, and was no faster.
    workers_exhausted: bool

    @property
    def sentence(self) -> str:
        return given(self.circumstances, self._finding())

    def _finding(self) -> str:
        total = sum(self.parts.values())
        busy = self.parts.get("compute", 0) / total
        stall = max((part for part in self.parts if part != "compute"), key=self.parts.__getitem__)
        cause, share = stall.removesuffix(" stall"), self.parts[stall] / total
        if busy >= _BUSY_ENOUGH:
            return (
                f"the bottleneck is compute: the model is busy {busy:.0%} of the time, so no loader can gain "
                f"more than {1 / busy - 1:.0%}. Change the model or the device, not the loader.{self._untested}"
            )
        remedy = f"{self._remedy(cause)}{self._untested}"
        if busy > share:
            return f"compute takes the most, {busy:.0%} of an epoch, but {cause} stalls {share:.0%}. {remedy}"
        utilisation = f", and the model is busy {busy:.0%} of the time" if "compute" in self.parts else ""
        return f"the bottleneck is {cause}: it stalls {share:.0%} of an epoch{utilisation}. {remedy}"

    @property
    def _untested(self) -> str:
        cached = "preparation stall" in self.parts and "fetch stall" not in self.parts
        return " The data was cached; `cache: cold` times storage too." if cached else ""

    def _remedy(self, cause: str) -> str:
        first = _mean(self.result, "first_batch_seconds") or 0
        if cause != "fetch" and _number(self.result, "workers") and first > sum(self.parts.values()) / 2:
            return "Most of it is the wait for the first batch, while workers start: measure more samples."
        if cause == "fetch":
            nearer = (
                "copy the data to a local disk" if self.result.metric("network_read_bytes") else "use a faster disk"
            )
            return f"Add workers so that reads overlap, use a format with large shards, or {nearer}."
        used = _mean(self.result, "cpu_cores") or 0
        if used >= _CORES_FULL * self.cores:
            return (
                f"All {self.cores} cores are busy: use a cheaper transform or decoder, smaller images, or more cores."
            )
        workers = _number(self.result, "workers") * max(_number(self.result, "ranks"), 1)
        if self.workers_exhausted or workers >= self.cores:
            why = "were no faster" if self.workers_exhausted else f"would outnumber the {self.cores} cores"
            return f"More workers {why}: use a cheaper transform or decoder, smaller images, or another loader."
        return f"Add workers, since only {used:.1f} of {self.cores} cores are busy, or use a cheaper transform."


def diagnoses(findings: Findings) -> list[Diagnosis]:
    if "stalls" not in findings.traits.charts or findings.manifest.smoke:
        return []
    found = []
    for result in findings.results:
        if (stall := _mean(result, "stall_seconds")) is not None:
            parts = {part: mean for part, name in _PARTS.items() if (mean := _mean(result, name)) is not None}
            unsplit = {} if "preparation stall" in parts else {"loading stall": stall}
            cores = findings.manifest.machines[0]["cores"]
            circumstances, is_exhausted = findings.caption(result.labels), _workers_exhausted(result, findings)
            found.append(Diagnosis(result, circumstances, parts | unsplit, cores, is_exhausted))
    return found


def _workers_exhausted(result: Result, findings: Findings) -> bool:
    workers = result.labels.get("workers", "")
    speeds = [
        other.value
        for other in findings.results
        if other.row.value
        and other.labels | {"workers": workers} == result.labels
        and _number(other, "workers") > _number(result, "workers")
    ]
    return bool(speeds) and max(speeds) <= result.value


def _number(result: Result, setting: str) -> int:
    """0 where it is unset."""
    text = result.setting(setting)
    return int(text) if text.isdigit() else 0


def _mean(result: Result, metric: str) -> float | None:
    values = [trial.metrics[metric] for trial in result.trials if trial.status == "ok" and metric in trial.metrics]
    return fmean(values) if values else None
