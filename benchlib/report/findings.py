"""A spec's results, arranged for the page and the terminal."""

import shlex
from collections import defaultdict
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from benchlib.core.contracts import Refusal
from benchlib.core.settings import HISTORY, caption
from benchlib.core.stats import Estimate
from benchlib.core.traits import Column
from benchlib.kinds import traits_of
from benchlib.results.figures import Figures, TrialResult, read_figures
from benchlib.results.verdicts import Row
from benchlib.spec.model import Spec
from benchlib.store.manifests import UNDECIDED, Described, exit_status, read_manifest
from benchlib.store.paths import Store, record_name


@dataclass(kw_only=True)
class Result(Described):
    """A configuration with its headline row, its other rows and its trials."""

    row: Row
    other_metrics: list[Row]
    trials: list[TrialResult]

    @property
    def group_name(self) -> str:
        return caption(self.group)

    @property
    def verdict(self) -> str:
        return self.row.verdict or ""

    @property
    def value(self) -> float:
        assert self.row.value
        return self.row.value.value

    @property
    def is_ranked(self) -> bool:
        return bool(self.row.value) and not self.misses

    @property
    def counted(self) -> list[TrialResult]:
        """The trials that its figures rest on."""
        return [trial for trial in self.trials if trial.status == "ok" and trial.trial not in self.left_out]

    def setting(self, name: str) -> str:
        return self.settings.get(name, "")

    def estimate(self, metric: str) -> Estimate | None:
        return row.value if (row := self.metric(metric)) else None

    def typical(self, metric: str) -> float | None:
        return found.value if (found := self.estimate(metric)) else None

    def metric(self, name: str) -> Row | None:
        return next((row for row in [self.row, *self.other_metrics] if row.metric == name), None)


@dataclass
class Failed:
    configuration: str
    status: str
    reason: str
    count: int
    # Relative to the working folder.
    log: str
    labels: dict[str, str]


class Findings:
    def __init__(self, store: Store, spec: str) -> None:
        self.manifest = manifest = read_manifest(store, spec)
        self.name, self.comparison, self.traits = spec, manifest.comparison, traits_of(manifest.kind)
        self.metric, self.better = manifest.headline
        self.root = store.root.absolute()
        self.traits = replace(self.traits, **self.traits.with_headline.get(self.metric, {}))
        figures, rows = read_figures(manifest, store), defaultdict(list)
        # Where the kind has several units, the headline's figures are in this one from here on.
        self.unit, self.scale = _rescale(figures, self.metric, self.traits.scales or [(self.traits.unit, 1)])
        self.extra_tables = defaultdict(list, figures.extra_tables)
        # These are the trials of a search or a pilot.
        self.earlier = [(earlier, figures.trials[name]) for earlier in manifest.earlier for name in earlier.records]
        for row in figures.rows:
            rows[row.configuration].append(row)
        self.by_key = {}
        for described in manifest.configurations:
            (row, *others), trials = rows[described.key], [figures.trials[name] for name in described.records]
            self.by_key[described.key] = Result(**vars(described), row=row, other_metrics=others, trials=trials)
        results = self.by_key.values()
        # Rivals stand together, their baseline first.
        groups = {group: place for place, group in enumerate(dict.fromkeys(result.group_name for result in results))}
        self.results = sorted(results, key=lambda result: (groups[result.group_name], result.verdict != "baseline"))
        axis, baseline = (self.comparison.axis, self.comparison.baseline) if self.comparison else ("", "")
        self.baselines = {result.group_name: result for result in results if result.labels.get(axis) == baseline}

    def trial_values(self, result: Result) -> dict[tuple[int, int], float]:
        """The headline metric, by repeat and attempt."""
        measured = (trial for trial in result.counted if self.metric in trial.metrics)
        return {(trial.repeat, trial.attempt): trial.metrics[self.metric] for trial in measured}

    def filled(self, columns: Iterable[Column]) -> list[Column]:
        return [column for column in columns if any(result.estimate(column.metric) for result in self.results)]

    @property
    def file(self) -> str:
        """The spec as a command's argument, in its own folder."""
        file = self.manifest.file or f"{self.name}.yaml"
        return f"./{file}" if file.startswith("-") else file

    @property
    def options(self) -> list[str]:
        changes = [word for assignment in self.manifest.assignments for word in ("--set", assignment)]
        return changes + (["--smoke"] if self.manifest.smoke else [])

    @property
    def watched(self) -> list[str]:
        """The metrics that get a verdict beside the headline."""
        return (
            [watch.metric for watch in self.comparison.watch if watch.metric != self.metric] if self.comparison else []
        )

    @property
    def is_gate(self) -> bool:
        return bool(self.comparison and self.comparison.fail_if)

    @property
    def gate(self) -> str | None:
        """How the gate ended. Failed trials trip it, as they do the exit status."""
        manifest = self.manifest
        if not self.is_gate or manifest.smoke or manifest.route:
            return None
        return {0: "passed", 1: "tripped", UNDECIDED: "undecided"}[exit_status([manifest])]

    @property
    def trial_count(self) -> int:
        return sum(len(result.trials) for result in self.results) + len(self.earlier)

    @cached_property
    def levels(self) -> dict[str, list[str]]:
        """Of the axes that have several."""
        found = {axis: list(dict.fromkeys(result.labels[axis] for result in self.results)) for axis in self.axes}
        return {axis: texts for axis, texts in found.items() if len(texts) > 1}

    @property
    def varied(self) -> list[str]:
        return list(self.levels)

    @cached_property
    def axes(self) -> list[str]:
        """The compared axis last, so that a table reads group by group."""
        axes = list(self.results[0].labels)
        return sorted(axes, key=lambda axis: bool(self.comparison and axis == self.comparison.axis))

    @property
    def rivals(self) -> list[Result]:
        """Those that have a baseline, measured or not."""
        return [result for result in self.results if self.baselines.get(result.group_name, result) is not result]

    @property
    def compared(self) -> list[Result]:
        return [result for result in self.results if result.row.ratio and result.verdict not in ("", "baseline")]

    @property
    def failures(self) -> list[Failed]:
        """Trials without a measurement; those of a configuration that ended alike count as one."""
        named = [(result.name, result.labels, trial) for result in self.results for trial in result.trials]
        named += [(f"{caption(cell.labels)} ({cell.stage})", cell.labels, trial) for cell, trial in self.earlier]
        alike: dict[tuple[str, str, str], Failed] = {}
        for name, labels, trial in named:
            if trial.status != "ok":
                key, log = (name, trial.status, trial.reason), Store().log(record_name(trial.trial, trial.attempt))
                alike.setdefault(key, Failed(*key, 0, str(log), labels)).count += 1
        return list(alike.values())

    @property
    def warnings(self) -> dict[str, str]:
        return self._with_subjects([result.warnings for result in self.results])

    @property
    def checks(self) -> dict[str, str]:
        """The checks that passed, and for whom."""
        return self._with_subjects([filter(None, [", ".join(result.checks)]) for result in self.results])

    @property
    def unchecked(self) -> dict[str, str]:
        texts = []
        for result in self.results:
            by_cause = defaultdict(list)
            for check, why in result.unchecked.items():
                by_cause[why].append(check)
            texts.append([f"{', '.join(checks)}: {why}" for why, checks in by_cause.items()])
        return self._with_subjects(texts)

    @property
    def fixed_settings(self) -> dict[str, str]:
        first, *others = (result.settings for result in self.results)
        return {key: text for key, text in first.items() if text and all(other.get(key) == text for other in others)}

    @property
    def versions(self) -> dict[str, str]:
        found: dict[str, set[str]] = defaultdict(set, benchlib=set(self.manifest.benchlib))
        for result in self.results:
            for library, version in result.identity["libraries"].items():
                found[library].add(version or "not installed")
        return {library: ", ".join(sorted(versions)) for library, versions in sorted(found.items())}

    def _with_subjects(self, texts: list[Any]) -> dict[str, str]:
        return with_subjects(list(zip((result.name for result in self.results), texts, strict=True)))


def _rescale(figures: Figures, metric: str, scales: Sequence[tuple[str, float]]) -> tuple[str, float]:
    """To the largest unit in which no value is below 1. Gives its name and size."""
    measured = [(row, row.value) for row in figures.rows if row.metric == metric and row.value]
    least = min((estimate.value for _, estimate in measured), default=1)
    name, size = next((scale for scale in reversed(scales) if scale[1] <= least), scales[0])
    for row, (value, low, high) in measured:
        row.value = Estimate(value / size, low and low / size, high and high / size)
    for commit in figures.extra_tables.get(HISTORY, []):
        commit |= {end: commit[end] and commit[end] / size for end in Estimate._fields}
    for trial in (trial for trial in figures.trials.values() if metric in trial.metrics):
        trial.metrics[metric] /= size
    return name, size


def with_subjects(named_texts: list[tuple[str, Iterable[str]]]) -> dict[str, str]:
    """Each distinct text with the configurations that it is about, and first those that are about the most."""
    about = defaultdict(list)
    for name, texts in named_texts:
        for text in dict.fromkeys(texts):
            about[text].append(name)

    def subjects(names: list[str]) -> str:
        if len(names) == len(named_texts):
            return "all configurations"
        return "; ".join(names[:4]) + (f"; and {len(names) - 4} more" if len(names) > 4 else "")

    return {text: subjects(names) for text, names in sorted(about.items(), key=lambda item: -len(item[1]))}


def findings_of(spec: Spec, store: Store) -> Findings:
    """Refuses tables that were not made from the spec as it stands."""
    if not store.has_tables(spec.name):
        raise Refusal(f"{spec.path}: it has no tables in {store.results}; run it first")
    findings = Findings(store, spec.name)
    made_from = findings.manifest
    if not made_from.text:
        raise Refusal(f"{spec.path}: an earlier release made its tables; run it again")
    if made_from.text != spec.text:
        raise Refusal(f"{spec.path}: it has changed since its tables were made; run it again")
    if (made_from.assignments, made_from.smoke) != (spec.assignments, spec.smoke):
        command = shlex.join(["benchlib", "run", findings.file, *findings.options])
        raise Refusal(f"{spec.path}: its tables come from `{command}`; give the same options, or run it again")
    return findings
