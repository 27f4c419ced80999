"""A spec's tables, read back for the page and the terminal."""

import shlex
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

from benchlib.core.contracts import Refusal
from benchlib.core.settings import caption
from benchlib.results.sheets import read_sheet
from benchlib.spec.model import Spec, Watch
from benchlib.store.files import read_json
from benchlib.store.paths import EXTRA_SHEETS, Store, record_name

# What the manifest of an earlier release may lack.
_UNSTATED: dict[str, Any] = {"file": "", "text": "", "tuning": None, "columns": {}}
_UNSTATED |= {"assignments": [], "earlier": [], "choices": []}
_UNSTATED |= {"folder": "", "on_cluster": False, "gate_doubt": None}


@dataclass
class Result:
    """One configuration's headline row, with its trials."""

    described: dict[str, Any]
    row: dict[str, str]
    trials: list[dict[str, str]]
    other_metrics: list[dict[str, str]]

    @property
    def labels(self) -> dict[str, str]:
        return dict(self.described["labels"])

    @property
    def choice(self) -> dict[str, str]:
        """Its values on the tuned axes."""
        return dict(self.described.get("choice", {}))

    @property
    def name(self) -> str:
        return caption(self.labels) or "the one configuration"

    @property
    def group(self) -> str:
        return caption(self.described["group"])

    @property
    def verdict(self) -> str:
        return self.row["verdict"]

    @property
    def misses(self) -> int:
        """How many of its trials fell short of the quality target."""
        return int(self.described.get("misses", 0))

    @property
    def is_ranked(self) -> bool:
        return bool(self.row["value"]) and not self.misses

    @property
    def counted(self) -> list[dict[str, str]]:
        """The trials that its figures rest on."""
        left_out = self.described.get("left_out", [])
        return [trial for trial in self.trials if trial["status"] == "ok" and trial["trial"] not in left_out]

    def setting(self, name: str) -> str:
        return str(self.described["settings"].get(name, ""))

    def typical(self, metric: str) -> float | None:
        row = self.metric(metric)
        return float(row["value"]) if row and row["value"] else None

    def metric(self, name: str) -> dict[str, str] | None:
        return next((row for row in [self.row, *self.other_metrics] if row["metric"] == name), None)

    def number(self, column: str) -> float | None:
        return float(self.row[column]) if self.row[column] else None


@dataclass
class Failed:
    configuration: str
    status: str
    reason: str
    count: int
    # Relative to the working folder.
    log: str


class Findings:
    def __init__(self, store: Store, spec: str) -> None:
        self.manifest = manifest = _UNSTATED | read_json(store.manifest(spec))
        self.name: str = spec
        self.metric: str = manifest["headline"][0]
        self.better: str = manifest["headline"][1]
        self.comparison: dict[str, Any] | None = manifest["comparison"]
        summary, trials = defaultdict(list), defaultdict(list)
        for row in read_sheet(store.summary_csv(spec)):
            summary[row["configuration"]].append(row)
        for row in read_sheet(store.trials_csv(spec)):
            trials[row["configuration"]].append(row)
        results = [
            Result(each, summary[each["key"]][0], trials[each["key"]], summary[each["key"]][1:])
            for each in manifest["configurations"]
        ]
        self.by_key = {result.described["key"]: result for result in results}
        self._sheets = {name: store.sheet(spec, name) for name in EXTRA_SHEETS}
        # Rivals stand together, their baseline first.
        groups = {group: place for place, group in enumerate(dict.fromkeys(result.group for result in results))}
        self.results = sorted(results, key=lambda result: (groups[result.group], result.verdict != "baseline"))
        self.baselines = {result.group: result for result in results if result.verdict == "baseline"}

    @cached_property
    def sheets(self) -> dict[str, list[dict[str, str]]]:
        return {name: read_sheet(path) if path.exists() else [] for name, path in self._sheets.items()}

    def column(self, name: str) -> str:
        """In summary.csv, where a setting may have taken the name."""
        return str(self.manifest["columns"].get(name, name))

    def trial_values(self, result: Result) -> dict[tuple[str, str], float]:
        """The headline metric, by repeat and attempt."""
        column = self.manifest["headline_column"]
        return {(row["repeat"], row["attempt"]): float(row[column]) for row in result.counted if row[column]}

    @property
    def file(self) -> str:
        """The spec as a command's argument, in its own folder."""
        file = self.manifest["file"] or f"{self.name}.yaml"
        return f"./{file}" if file.startswith("-") else file

    @property
    def options(self) -> list[str]:
        changes = [word for each in self.manifest["assignments"] for word in ("--set", each)]
        return changes + (["--smoke"] if self.manifest["smoke"] else [])

    @property
    def watched(self) -> list[str]:
        """The metrics that get a verdict beside the headline."""
        named = (Watch(*each).metric for each in (self.comparison or {}).get("watch", []))
        return [metric for metric in named if metric != self.metric]

    @property
    def is_gate(self) -> bool:
        return bool(self.comparison and self.comparison["fail_if"])

    @property
    def trial_count(self) -> int:
        return sum(len(result.trials) for result in self.results) + len(self.sheets["search"])

    @cached_property
    def levels(self) -> dict[str, list[str]]:
        """Of the axes that have several."""
        found = {axis: list(dict.fromkeys(each.labels[axis] for each in self.results)) for axis in self.axes}
        return {axis: texts for axis, texts in found.items() if len(texts) > 1}

    @property
    def varied(self) -> list[str]:
        return list(self.levels)

    @cached_property
    def axes(self) -> list[str]:
        """The compared axis last, so that a table reads group by group."""
        axes = list(self.results[0].labels)
        return sorted(axes, key=lambda axis: bool(self.comparison and axis == self.comparison["axis"]))

    @property
    def compared(self) -> list[Result]:
        return [result for result in self.results if result.row["ratio"] and result.verdict not in ("", "baseline")]

    @property
    def earlier(self) -> list[tuple[dict[str, str], dict[str, str]]]:
        """The trials of a search or a pilot, each with its labels."""
        labels = (each["labels"] for each in self.manifest["earlier"] for _ in each["records"])
        return list(zip(labels, self.sheets["search"], strict=True))

    @property
    def failures(self) -> list[Failed]:
        """Trials without a measurement; those of a configuration that ended alike count as one."""
        alike = defaultdict(list)
        named = [(result.name, trial) for result in self.results for trial in result.trials]
        for name, trial in [*named, *((f"{caption(labels)} ({row['stage']})", row) for labels, row in self.earlier)]:
            if trial["status"] != "ok":
                alike[name, trial["status"], trial["reason"]].append(trial)
        return [
            Failed(*key, len(trials), str(Store().log(record_name(trials[0]["trial"], int(trials[0]["attempt"])))))
            for key, trials in alike.items()
        ]

    @property
    def warnings(self) -> dict[str, str]:
        return self._with_subjects([result.described["warnings"] for result in self.results])

    @property
    def checks(self) -> dict[str, str]:
        """The checks that passed, and for whom."""
        return self._with_subjects([filter(None, [", ".join(each.described["checks"])]) for each in self.results])

    @property
    def unchecked(self) -> dict[str, str]:
        texts = []
        for result in self.results:
            by_cause = defaultdict(list)
            for check, why in result.described["unchecked"].items():
                by_cause[why].append(check)
            texts.append([f"{', '.join(checks)}: {why}" for why, checks in by_cause.items()])
        return self._with_subjects(texts)

    @property
    def fixed_settings(self) -> dict[str, str]:
        first, *others = (result.described["settings"] for result in self.results)
        return {key: text for key, text in first.items() if text and all(each.get(key) == text for each in others)}

    @property
    def versions(self) -> dict[str, str]:
        found: dict[str, set[str]] = defaultdict(set, benchlib=set(self.manifest["benchlib"]))
        for result in self.results:
            for library, version in result.described["identity"]["libraries"].items():
                found[library].add(version or "not installed")
        return {library: ", ".join(sorted(versions)) for library, versions in sorted(found.items())}

    def _with_subjects(self, texts: list[Any]) -> dict[str, str]:
        return with_subjects(list(zip((result.name for result in self.results), texts, strict=True)))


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
    made_from = [findings.manifest[part] for part in ("text", "assignments", "smoke")]
    if not made_from[0]:
        raise Refusal(f"{spec.path}: an earlier release made its tables; run it again")
    if made_from[0] != spec.text:
        raise Refusal(f"{spec.path}: it has changed since its tables were made; run it again")
    if made_from[1:] != [spec.assignments, spec.smoke]:
        command = shlex.join(["benchlib", "run", findings.file, *findings.options])
        raise Refusal(f"{spec.path}: its tables come from `{command}`; give the same options, or run it again")
    return findings
