"""A spec's results, arranged for the page and the terminal."""

import re
import shlex
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property

from benchlib.components import registry
from benchlib.core.contracts import Refusal
from benchlib.core.settings import HISTORY, caption, without
from benchlib.core.stats import Estimate
from benchlib.core.suites import ABSENT, BENCHMARK
from benchlib.core.traits import Column
from benchlib.kinds import traits_of
from benchlib.results.figures import Figures, TrialResult, read_figures
from benchlib.results.verdicts import Row
from benchlib.spec.model import Spec
from benchlib.store.explanations import read_explanations
from benchlib.store.manifests import UNDECIDED, Described, exit_status, read_manifest
from benchlib.store.paths import Store, record_name

# A comparison, whichever way round it is told: its metric, and the keys of its two configurations.
Pair = tuple[str, frozenset[str]]
_NUMBER = re.compile(r"[-+]?\d[\d,]*\.?\d*(e[-+]?\d+)?")
_MOST_SUBJECTS = 4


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
    def is_compared(self) -> bool:
        return bool(self.row.ratio) and self.verdict not in ("", "baseline")

    @property
    def counted(self) -> list[TrialResult]:
        """The trials that its figures rest on."""
        return [trial for trial in self.trials if trial.status == "ok" and trial.trial not in self.left_out]

    def unchecked_by_cause(self, is_wanted: Callable[[str], bool] = bool) -> list[str]:
        by_cause = defaultdict(list)
        for check, why in self.unchecked.items():
            by_cause[why].append(check)
        return [f"{', '.join(checks)}: {why}" for why, checks in by_cause.items() if is_wanted(why)]

    def setting(self, name: str) -> str:
        return self.settings.get(name, "")

    def estimate(self, metric: str) -> Estimate | None:
        return row.value if (row := self.metric(metric)) else None

    def typical(self, metric: str) -> float | None:
        return found.value if (found := self.estimate(metric)) else None

    def by_turn(self, column: Column) -> dict[int, Column]:
        """The column of each turn that has a value."""
        pattern = re.compile(column.metric.format(r"(\d+)"))
        found = filter(None, (pattern.fullmatch(row.metric) for row in [self.row, *self.other_metrics] if row.value))
        return dict(sorted((int(match[1]), column._replace(metric=match[0])) for match in found))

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
    # As a sentence names it.
    short_name: str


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
        self.explanations = read_explanations(store, spec)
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

    def name_of(self, result: Result) -> str:
        """As a sentence names it."""
        return named(without(result.labels, *self.fixed_axes)) or result.name

    def caption(self, labels: Mapping[str, str]) -> str:
        """Circumstances, without those that all configurations share."""
        varied = without(labels, *self.fixed_axes)
        return named(varied) if len(self.varied) == 1 else caption(varied)

    def pair_of(self, rival: Result, metric: str) -> Pair:
        return pair(metric, rival.key, self.baselines[rival.group_name].key)

    def own_notes(self, result: Result, metric: str | None = None) -> list[str]:
        """A row also repeats its baseline's notes, so that it can be read alone. These are left out."""
        metric, baseline = metric or self.metric, self.baselines.get(result.group_name, result)
        ours, theirs = (row.notes if (row := side.metric(metric)) else [] for side in (result, baseline))
        repeated = {f"{opening}the baseline {note}" for note in theirs + baseline.row.notes for opening in ("", "in ")}
        return [note for note in ours if note not in repeated]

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

    @cached_property
    def is_suite(self) -> bool:
        """Whether each of its benchmarks has an outcome of its own."""
        is_plain = not (self.manifest.route or self.manifest.tuning)
        return is_plain and registry.kind(self.manifest.kind).is_suite and BENCHMARK in self.results[0].group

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
    def fixed_axes(self) -> list[str]:
        return [axis for axis in self.axes if axis not in self.levels]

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
        return [result for result in self.results if result.is_compared]

    @property
    def failures(self) -> list[Failed]:
        """Trials without a measurement. A configuration's count as one if their reasons differ only in numbers."""
        cells = [(result.name, self.name_of(result), result.labels, result.trials) for result in self.results]
        for cell, trial in self.earlier:
            name = f"{caption(cell.labels)} ({cell.stage})"
            cells.append((name, f"{named(cell.labels)} in the {cell.stage}", cell.labels, [trial]))
        alike: dict[tuple[str, str, str], Failed] = {}
        for name, short_name, labels, trials in cells:
            for trial in (trial for trial in trials if trial.status != "ok" and trial.reason != ABSENT):
                log = str(Store().log(record_name(trial.trial, trial.attempt)))
                first = Failed(name, trial.status, trial.reason, 0, log, labels, short_name)
                alike.setdefault((name, trial.status, _NUMBER.sub("", trial.reason)), first).count += 1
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
        return self._with_subjects([result.unchecked_by_cause() for result in self.results])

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

    def _with_subjects(self, texts: list[Iterable[str]]) -> dict[str, str]:
        return with_subjects(list(zip((result.name for result in self.results), texts, strict=True)))


def pair(metric: str, *keys: str) -> Pair:
    return metric, frozenset(keys)


def named(labels: Mapping[str, str]) -> str:
    """One value needs no `axis=`. A number or a flag says nothing by itself, so it is written as in a spec."""
    if len(labels) != 1:
        return caption(labels)
    ((axis, text),) = labels.items()
    if not text:
        return f"no {axis}"
    text = f"{axis}: {text}" if text in ("true", "false") or _NUMBER.fullmatch(text) else text
    return f'"{text}"' if "`" in text else f"`{text}`"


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
        more = len(names) - _MOST_SUBJECTS
        return "; ".join(names[:_MOST_SUBJECTS]) + f"; and {more} more" * (more > 0)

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
