"""Reading spec files."""

import os
import shlex
from collections import Counter
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from benchlib.components import registry
from benchlib.core.comparisons import Comparison
from benchlib.core.contracts import Kind, Metric, Refusal
from benchlib.core.options import TEXT, choice, list_of
from benchlib.core.settings import REVISION, WORKING_TREE, Settings, caption, digest, fill_words, within, without
from benchlib.core.text import plain_text
from benchlib.core.traits import Race
from benchlib.kinds import traits_of
from benchlib.spec import goals, schema, writing
from benchlib.spec.cells import Cell, Expander, axis_labels, has_faulty_axis, matching, too_many
from benchlib.spec.configure import Configurer, refuse_reserved
from benchlib.spec.document import Items, Pairs, Place, Problems, Text, escaped_scalars, parse, read_file, text_of
from benchlib.spec.model import DEFAULT, DEFAULT_TOLERANCE, RELATIVE_TO, SECONDS, TUNING, Configuration, Spec
from benchlib.spec.revisions import Revisions, revision_label
from benchlib.spec.values import INVALID, known_spelling, read, shown, suggestion
from benchlib.store.git import Revision
from benchlib.store.inputs import locate
from benchlib.store.secrets import Secrets, secrets_of_spec

_DEFAULT_REPEATS = 5
_GATE_REPEATS = 10


def load_specs(paths: Sequence[Path], assignments: Sequence[str] = (), smoke: bool = False) -> list[Spec]:
    """Load spec files, and those in folders. Raises one Refusal with the problems of all."""
    specs: dict[str, Spec] = {}
    complaints: list[str] = []
    for path in _spec_files(paths):
        try:
            spec = _SpecReader(path, assignments).spec(smoke)
        except Refusal as refusal:
            complaints += refusal.args
            continue
        if specs.setdefault(spec.name, spec) is not spec:
            complaints.append(
                f"{path}:1: {specs[spec.name].path} has the same name, and so the same tables; rename one"
            )
    if complaints:
        raise Refusal(*dict.fromkeys(complaints))
    return list(specs.values())


def load_text(text: str, path: Path, assignments: Sequence[str] = (), smoke: bool = False) -> Spec:
    """The spec that `path` would be if it held this text. Its problems have no line to point at."""
    return _SpecReader(path, assignments, text).spec(smoke)


def presentable(revision: Revision, secrets: Secrets) -> Revision:
    """Its subject is masked before a title cuts it short, since half a secret would not be recognised."""
    return replace(revision, subject=secrets.masked(plain_text(revision.subject)))


def _spec_files(paths: Sequence[Path]) -> list[Path]:
    files: dict[Path, Path] = {}
    for path in paths:
        found = sorted([*path.glob("[!.]*.yaml"), *path.glob("[!.]*.yml")]) if os.path.isdir(path) else [path]
        if not found:
            raise Refusal(f"{path}: this folder holds no .yaml spec; `benchlib init` writes one")
        files |= {file.absolute(): file for file in found}
    return list(files.values())


class _SpecReader:
    """One file on its way to a Spec. It carries on past a problem wherever it can."""

    def __init__(self, path: Path, assignments: Sequence[str], text: str | None = None) -> None:
        self.path, self.text, self.problems = path, text, Problems()
        self.start = Place(str(path), 1) if text is None else Place(path.stem, 0)
        if path.stem.startswith(".") or set(path.stem) & set("{}\n"):
            self.problems.add(self.start, "a spec's name cannot start with a dot or hold braces; rename the file")
        document = read_file(path, self.problems) if text is None else parse(text, self.start, self.problems)
        self.kind_name = self._read_kind(document)
        assert isinstance(document, Pairs)
        self.kind: Kind = registry.kind(self.kind_name)
        self.expander = Expander(self.kind, document, self.problems)
        self.document = Pairs(document.place)
        for written, node in document.entries():
            key = self.expander.key(written, schema.structure(self.kind))
            if key in self.document:
                self.problems.add(key.place, f"duplicate key `{key}`; keep one")
            self.document[key] = node
        for assignment in assignments:
            writing.apply(assignment, self.document, self.kind, self.problems)
        self.assignments = list(assignments)
        if self.kind.runs_program:
            refuse_reserved(self.document, self.kind, self.problems)
        self.folder = self._folder()
        self.revisions = Revisions(self.folder)
        self.overridden = {assignment.partition("=")[0].removeprefix("matrix.") for assignment in assignments}

    def _read_kind(self, document: Any) -> str:
        kinds = registry.builtin("kinds")
        key = known_spelling("kind", document) if isinstance(document, Pairs) else None
        if key is None or key not in document:
            self.problems.add(self.start, f"the spec has no `kind`; begin it with `kind: {'` or `kind: '.join(kinds)}`")
        elif (name := read(document[key], choice(*kinds), "kind", self.problems)) is not INVALID:
            return str(name)
        raise self.problems.refusal()

    def _folder(self) -> Path:
        written = self._part(RELATIVE_TO, TEXT)
        folder = locate(written or "", self.path.absolute().parent)
        if written and not os.path.isdir(folder := folder.resolve()):
            self.problems.refuse(self._place(RELATIVE_TO), f"there is no folder {folder}; correct `{RELATIVE_TO}`")
        return folder

    def spec(self, smoke: bool) -> Spec:
        compare = self._part("compare", self._compare_schema())
        metric = self._part("metric", schema.metric(self.kind)) if self.kind.runs_program else None
        metric_keys = {key: metric.pop(key) for key in self.kind.metric_keys if metric and key in metric}
        for message in self.kind.review_metric(metric_keys):
            self.problems.add(self._place("metric"), message)
        tune = self._part("tune", schema.TUNE)
        written_repeats = self._part("repeats", schema.REPEATS)
        repeats = written_repeats or (_GATE_REPEATS if compare and "fail_if" in compare else _DEFAULT_REPEATS)
        axes, cells = self._cells()
        if len(cells) * repeats > schema.MOST_TRIALS:
            self.problems.refuse(self._place("matrix", "repeats"), too_many(len(cells) * repeats))
        settings = self._configure(cells)
        for values in () if "metric" in self.document else settings:
            for message in self.kind.review_headline(values, self.folder):
                self.problems.add(self._place("command", "matrix"), message)
        axis, baseline = self._baseline(compare["axis"], axes, cells) if compare else ("", [])
        self.problems.refuse_if_any()
        if compare and axis == REVISION and "fail_if" in compare and "baseline" not in compare:
            self._review_gates_order([settings[index] for index in baseline])

        text = self.text or text_of(self.path)
        found = secrets_of_spec(settings, [parse(text, self.start, Problems()), self.document])
        secrets, known = Secrets(found), Secrets.known(*found)
        revisions = [
            presentable(revision, known) if revision else None for revision in map(self.revisions.of, settings)
        ]
        labels = secrets.labelled(self._labels(axes, settings, revisions))
        axis = axis and known_spelling(axis, labels[0])
        configurations = [
            self._configuration(self.kind.settle(values, {*cell, *named}), named, axis, revision)
            for cell, values, named, revision in zip(cells, settings, labels, revisions, strict=True)
        ]
        comparison = compare and self._comparison(compare, axis, {labels[index][axis] for index in baseline})
        reader = goals.TuneReader(configurations, self._place("tune"), self.problems)
        tune = tune and tune | {"default": secrets.labelled(tune.get("default", {}))}  # it names labels
        tuning = tune and reader.read(tune, comparison, self.kind_name, self.kind, repeats)
        if comparison:
            self._add_goals(compare, comparison, tuning.finalists(configurations) if tuning else len(cells), repeats)
        elif tuning:
            comparison = Comparison(TUNING, DEFAULT, DEFAULT_TOLERANCE)
        headline = Metric(**metric) if metric else self.kind.headline_of(settings)
        spec = Spec(
            self.path,
            self.kind_name,
            configurations,
            1 if smoke else repeats,
            headline,
            bool(metric),
            comparison,
            smoke,
            tuning,
            secrets.labelled_source(text, escaped_scalars(text)),
            secrets.labelled(self.assignments),
            self.folder.resolve(),
            metric_keys=metric_keys,
            secrets=found,
        )
        words = ["benchlib", "run", str(self.path), *(f"--set={text}" for text in spec.assignments)]
        spec.carry_on = f"{shlex.join(words)} --more {SECONDS}"
        is_fixed = bool(written_repeats or "budget" in (tune or {}))
        if comparison and not smoke and (comparison.precision or not is_fixed):
            self._add_stopping(spec, comparison, cells)
        return spec

    def _add_stopping(self, spec: Spec, comparison: Comparison, cells: list[Cell]) -> None:
        traits, configurations = traits_of(spec.kind), spec.configurations
        if traits.race == Race.TO_QUALITY and not (comparison.max_seconds or comparison.precision):
            return
        per_round = spec.tuning.finalists(configurations) if spec.tuning else len(configurations)
        spec.stopping = goals.stopping_of(comparison, spec.repeats, per_round)
        # A card takes seconds to start in each round. A search or a history chooses by few rounds, so they stay long.
        is_on_host = all(configuration.settings["target"] == "cpu" for configuration in configurations)
        if traits.short_round_seconds and is_on_host and len(configurations) > 1 and not spec.tuning:
            spec.has_short_rounds = True
            for configuration, cell in zip(configurations, cells, strict=True):
                configuration.settings |= {} if "min_seconds" in cell else {"min_seconds": traits.short_round_seconds}

    def _configuration(
        self, settings: Settings, labels: dict[str, str], axis: str, revision: Revision | None
    ) -> Configuration:
        build = fill_words(self.revisions.build(settings), settings)
        return Configuration(settings, labels, without(labels, axis), {}, revision, build)

    def _add_goals(self, compare: dict[str, Any], comparison: Comparison, per_round: int, repeats: int) -> None:
        place = self._place("compare")
        comparison.rule_out = goals.rule_out(compare, comparison.tolerance, place, self.problems)
        comparison.watch = goals.watches(compare.get("watch", []), comparison, place, self.problems)
        comparison.max_seconds = compare.get("max_seconds")
        if "precision" in compare:
            comparison.precision = compare["precision"]
            comparison.most_rounds = goals.most_rounds(compare.get("budget"), per_round, repeats, place, self.problems)
        elif "budget" in compare:
            self.problems.add(place, "compare.budget bounds a precision goal; add `precision: 0.03`, or remove it")
        self.problems.refuse_if_any()

    def _labels(
        self, axes: dict[Text, list[Cell]], settings: list[Settings], revisions: list[Revision | None]
    ) -> list[dict[str, str]]:
        known = {key for values in settings for key in values}
        # An option may have been written in any letter case.
        carried = {known_spelling(str(axis), known): {str(key) for cell in axes[axis] for key in cell} for axis in axes}
        columns = {name: axis_labels(name, list(carried), settings, keys) for name, keys in carried.items()}
        labels = [{name: column[index] for name, column in columns.items()} for index in range(len(settings))]
        for named, revision in zip(labels, revisions, strict=True):
            if REVISION in named and revision:
                named[REVISION] = revision_label(named[REVISION], revision)
        label, times = Counter(map(caption, labels)).most_common(1)[0]
        if times > 1:
            self.problems.refuse(self._place("matrix"), f"duplicate cell: {times} cells would be `{label}`; keep one")
        return labels

    def _place(self, *keys: str) -> Place:
        places = {str(key): key.place for key, _ in self.document.entries()}
        return next((places[key] for key in keys if key in places), self.start)

    def _part(self, key: str, part_schema: dict[str, Any]) -> Any:
        value = read(self.document[key], part_schema, key, self.problems) if key in self.document else None
        return None if value is INVALID else value

    def _compare_node(self, key: str) -> Any:
        compare = self.document.get("compare")
        return compare.get(known_spelling(key, compare)) if isinstance(compare, Pairs) else None

    def _compare_schema(self) -> dict[str, Any]:
        # Choosing the branch of the anyOf here gives an error that names the verdict.
        gate = list_of(schema.VERDICT, 1) if isinstance(self._compare_node("fail_if"), Items) else schema.VERDICT
        watch = schema.WATCHED if isinstance(self._compare_node("watch"), Pairs) else schema.WATCHED_NAMES
        return schema.COMPARE | {"properties": schema.COMPARE["properties"] | {"fail_if": gate, "watch": watch}}

    def _cells(self) -> tuple[dict[Text, list[Cell]], list[Cell]]:
        """The axes with their values, and the cells that remain after `exclude` and `include`."""
        expander, parts = self.expander, schema.structure(self.kind)
        fixed = expander.flatten(entry for entry in self.document.entries() if entry[0] not in parts)
        axes = expander.axes(self.document.get("matrix"), fixed)
        cells = self._without_excluded(expander.product(fixed, axes, self._place("matrix")))
        single = expander.overlay(fixed, [values[0] for values in axes.values() if len(values) == 1])
        for _, extra in expander.rules("include", self.document.get("include")):
            cells.append(expander.overlay(single, [extra]))
            for key in sorted(extra):
                if not (expander.is_only_reported(key) or any(within(key, axis) for axis in axes)):
                    axes[key] = []
        if not cells:
            self.problems.add(self._place("exclude"), "exclude removes every cell; remove a rule")
        return axes, cells

    def _without_excluded(self, cells: list[Cell]) -> list[Cell]:
        excluded: set[int] = set()
        for place, rule in self.expander.rules("exclude", self.document.get("exclude")):
            found = matching(rule, cells)
            excluded.update(found)
            # A rule for a value that --set has just replaced is no mistake.
            if found or self.overridden & set(rule) or has_faulty_axis(cells[0]):
                continue
            unknown = [key for key in rule if not any(key in cell for cell in cells)]
            fix = "correct or remove it"
            if unknown:
                fix = f"`{unknown[0]}` is not in it, {suggestion(unknown[0], cells[0])}"
            self.problems.add(place, f"this exclude matches no cell of the matrix; {fix}")
        return [cell for index, cell in enumerate(cells) if index not in excluded]

    def _configure(self, cells: list[Cell]) -> list[Settings]:
        configurer = Configurer(self.kind_name, self.folder, self.start, self.problems, self.revisions)
        valid: dict[str, tuple[Cell, Settings]] = {}
        for cell in cells:
            if (settings := configurer.configure(cell)) is None:
                continue
            twin, _ = valid.setdefault(digest(settings), (cell, settings))
            if twin is not cell:
                differing = [(key, node) for key, node in cell.items() if twin.get(key) is not node]
                what = ", ".join(f"{key}: {shown(node)}" for key, node in differing)
                place = differing[-1][1].place if differing else self._place("matrix")
                self.problems.add(place, f"duplicate cell: `{what}` repeats an earlier one; remove it")
        configurer.note_unused()
        return [settings for _, settings in valid.values()]

    def _baseline(self, written: str, axes: dict[Text, list[Cell]], cells: list[Cell]) -> tuple[str, list[int]]:
        """The compared axis, and the cells that have its baseline value."""
        place = self._compare_node("axis").place
        axis = Text(known_spelling(self.expander.key(Text(written, place)), axes), place)
        if axis not in axes:
            fix = suggestion(axis, axes) if axes else "add it under `matrix`"
            self.problems.add(place, f"compare.axis `{written}` is not an axis of the matrix; {fix}")
            return "", []
        named = self._compare_node("baseline")
        candidates = axes[axis] if named is None else [self.expander.flatten([(axis, named)])]
        for value in candidates:
            if found := matching(value, cells):
                # `webdataset` means the plain one, where others of that name have options.
                keys = {index: sum(within(key, axis) for key in cells[index]) for index in found}
                fewest = min(keys.values())
                return str(axis), [index for index in found if keys[index] == fewest]
        if named is not None and cells and not has_faulty_axis(cells[0]):
            values = {shown(cell[axis]) for cell in cells if axis in cell}
            fix = suggestion(shown(named), values) if values else "write it as it is in the matrix"
            fix += ", with --set compare.baseline=…" if axis in self.overridden else ""
            self.problems.add(named.place, f"the baseline `{shown(named)}` is not a value of {axis}; {fix}")
        return str(axis), [0]

    def _review_gates_order(self, baselines: list[Settings]) -> None:
        if baselines[0].get(REVISION) == WORKING_TREE:
            fix = f"put it last, or write `baseline: {WORKING_TREE}` if you mean that"
            problem = f"the first revision is the baseline, so a slower {WORKING_TREE} would pass this gate"
            self.problems.refuse(self._place("matrix"), f"{problem}; {fix}")

    def _comparison(self, compare: dict[str, Any], axis: str, baselines: set[str]) -> Comparison:
        if len(baselines) > 1:
            fits = " and ".join(sorted(baselines))
            self.problems.refuse(self._place("compare"), f"the baseline fits {fits}; write it with its options")
        gate = compare.get("fail_if", [])
        tolerance = compare.get("tolerance", DEFAULT_TOLERANCE)
        return Comparison(axis, baselines.pop(), tolerance, [gate] if isinstance(gate, str) else gate)
