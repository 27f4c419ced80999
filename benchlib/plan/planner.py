"""What a run would do."""

from collections.abc import Collection, Sequence
from contextlib import suppress
from dataclasses import replace
from statistics import fmean
from typing import Any

from benchlib.components import registry
from benchlib.core.contracts import Failure, Refusal
from benchlib.core.order import shuffled_order
from benchlib.core.settings import HISTORY, digest, label
from benchlib.core.tasks import Conversion, Task
from benchlib.ml import origin
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.conversion.existing import INDEX
from benchlib.plan import stages
from benchlib.plan.agenda import Agenda, Entries
from benchlib.plan.cache import TrialCache
from benchlib.plan.history import CommitPlanner, Waiting, follow_bisection, follow_history
from benchlib.plan.model import Entry, Plan, Round, SpecPlan, Trial
from benchlib.spec.model import Spec
from benchlib.spec.targets import Targets
from benchlib.store.files import Hashes
from benchlib.store.manifests import Described, Manifest, manifest_if_whole
from benchlib.store.paths import Store, conversion_name

# Reasons and durations for trials that were never tried, from the spec's last tables.
_CHANGES = {
    "data": "the dataset changed",
    "held_out": "the held-out data changed",
    "code": "benchlib's measuring code changed",
    "storage": "data_dir is on another disk or server",
    "metric": "the metric changed",
    "kind": "the kind changed",
    "revision": "the revision's content changed",
    "build": "the build changed",
    "broken": "the outcome of its build changed",
    "differing": "other files differ between the sides",
}


def explain(groups: list[list[Entry]], manifest: Manifest | None) -> None:
    last = {digest(subject.labels): subject for subject in manifest.configurations} if manifest else {}
    for group in groups:
        earlier = [last.get(digest(entry.configuration.labels)) for entry in group]
        reasons = [_own_reason(entry, before, manifest) for entry, before in zip(group, earlier, strict=True)]
        cause = next(filter(None, reasons), None)
        shared = f"shares its rounds with another: {cause}" if cause else "its rivals changed, or its records are gone"
        for entry, before, reason in zip(group, earlier, reasons, strict=True):
            if before and before.identity["smoke"] == entry.spec.smoke:
                entry.seconds = entry.seconds or before.seconds
            for trial in entry.pending:
                trial.reason = trial.reason or reason or shared
    entries = [entry for group in groups for entry in group]
    known = [entry.seconds for entry in entries if entry.seconds and not entry.identity.task.unsupported]
    average = fmean(known) if known else None
    for entry in entries:
        entry.seconds = 0.0 if entry.identity.task.unsupported else entry.seconds or average


def _own_reason(entry: Entry, before: Described | None, manifest: Manifest | None) -> str | None:
    if any(trial.record or trial.reason for trial in entry.trials):
        more = manifest and entry.spec.repeats > manifest.repeats and not manifest.smoke
        return "more repeats add rounds" if more else "this round has not run yet"
    if before is None:
        return "new configuration" if manifest else "not measured yet"
    return "; ".join(_differences(before.identity, entry.identity.parts)[:3]) or None


def _differences(before: dict[str, Any], after: dict[str, Any]) -> list[str]:
    """What separates two identities, in words."""
    if before.get("smoke") != after["smoke"]:
        return ["smoke and real runs share no trials"]
    found = [f"{name} changed" for name in _changed_keys(before, after, "files")]
    for part in ("settings", "libraries", "environment", "machine"):
        for name in _changed_keys(before, after, part):
            old, new = (label(side.get(part, {}).get(name)) or "none" for side in (before, after))
            found.append(f"{name} changed from {old} to {new}")
    return found + [text for part, text in _CHANGES.items() if before.get(part) != after.get(part)]


def _changed_keys(before: dict[str, Any], after: dict[str, Any], part: str) -> list[str]:
    old, new = before.get(part, {}), after[part]
    return sorted(name for name in {*old, *new} if old.get(name) != new.get(name))


_STAND_IN_BYTES = 20_000


def make_plan(specs: Sequence[Spec], store: Store, targets: Targets | None = None) -> Plan:
    """Reads files and writes none."""
    return plan_agenda(Agenda(list(specs), targets), store)


def plan_agenda(agenda: Agenda, store: Store, settled: Collection[str] = ()) -> Plan:
    """The `settled` records are the current run's own, and stand however they ended."""
    hashes, node = Hashes(store.hashes), agenda.targets["cpu"] if agenda.targets else None
    history = TrialCache(store, hashes, settled, on_cluster=bool(agenda.targets))
    planner = _Planner(store, history, Entries(agenda, store, hashes))
    try:
        by_spec = {spec.name: planner.add(spec) for spec in agenda.specs}
    except OSError as error:
        raise Refusal(f"{error.filename}: cannot read it: {error.strerror}; make it readable") from None
    except Failure as failure:
        raise Refusal(str(failure)) from None
    rounds = _in_turns(planner.rounds)
    entries = [entry for round_ in rounds for entry, _ in round_.trials]
    # A later stage may want any cell's data.
    entries += [entry for spec_plan in by_spec.values() if spec_plan.is_waiting for entry in spec_plan.grid]
    distinct = {conversion_name(one.writing): one for entry in entries for one in entry.identity.conversions}.values()
    conversions = [replace(conversion, stored=planner.is_stored(conversion)) for conversion in distinct]
    due = [conversion for conversion in conversions if conversion.writing.remote or not conversion.stored]
    return Plan(by_spec, rounds, due, hashes, node, agenda)


def keys_of(group: list[Entry], stage: str, repeats: range) -> tuple[list[str], list[list[str]]]:
    """Those of a group's rounds, and of each rival's trials in them."""
    rivals = group[0].company or sorted(entry.identity.key for entry in group)
    round_keys = [digest([rivals, repeat, stage] if stage else [rivals, repeat]) for repeat in repeats]
    return round_keys, [[digest([round_key, entry.identity.key]) for round_key in round_keys] for entry in group]


def _why_fresh(entry: Entry) -> str | None:
    if entry.spec.is_fresh:
        return "a fresh run reuses no trial"
    return registry.kind(entry.spec.kind).why_fresh(entry.configuration.settings)


def _in_turns(rounds: list[Round]) -> list[Round]:
    """All groups get their first round before any gets its second, and that in reverse, so drift falls on all alike.

    A shuffle would part the groups that share a fork server.
    """
    places = sorted((round_.repeat, place if round_.repeat % 2 else -place) for place, round_ in enumerate(rounds))
    return [rounds[abs(place)] for _, place in places]


def disk_bytes(conversion: Task) -> int | None:
    """About how much a conversion will write. None for a plug-in's data, which planning does not open."""
    settings = conversion.settings
    if not (dataset := origin.builtin_dataset(settings)):
        return None
    if conversion.format == INDEX:
        return None
    if stand_in := origin.stand_in(conversion):
        return len(stand_in) * _STAND_IN_BYTES
    samples, size = dataset.extent(origin.dataset_options(settings), conversion.folder)
    kept = min(samples, origin.limit_of(settings, conversion.smoke) or samples)
    return kept * (size // max(samples, 1) + 2048)  # half a disk block per file, or a tar's headers and padding


class _Planner:
    def __init__(self, store: Store, history: TrialCache, entries: Entries) -> None:
        self._store, self._history, self._entries = store, history, entries
        self.rounds: list[Round] = []
        self._claimed: dict[str, int] = {}
        self._planned: dict[str, dict[str, Trial]] = {}

    def is_stored(self, conversion: Conversion) -> bool:
        data, task, history = Converted.of(conversion.writing), conversion.reading, self._history
        if not data or data.unsteady:
            return False
        return not (history.changed_imports(data.imports, task) or history.changed_things(data.used, task))

    def add(self, spec: Spec) -> SpecPlan:
        last_tables = manifest_if_whole(self._store, spec.name)
        if spec.commit_range:
            spec_plan = self._follow_commits(spec, last_tables)
        elif unready := self._entries.unready(spec, spec.configurations):
            return SpecPlan(spec, [], [], later_trials=stages.most_trials(spec), checkouts=unready)
        else:
            spec_plan = stages.follow(self._entries.grid(spec), self._add_group)
        explain(stages.rival_groups(spec_plan.planned), last_tables)
        return spec_plan

    def _follow_commits(self, spec: Spec, last_tables: Manifest | None) -> SpecPlan:
        planner = CommitPlanner(spec, self._entries, self._add_group)
        with suppress(Waiting):
            if planner.commit_range.command == HISTORY:
                follow_history(planner, last_tables.route.surveys if last_tables and last_tables.route else [])
            else:
                follow_bisection(planner)
        return planner.plan

    def _add_group(self, group: list[Entry], repeats: range) -> None:
        round_keys, trial_keys = keys_of(group, group[0].stage, repeats)
        self._history.note_inputs(trial_keys)
        for index, round_key in enumerate(round_keys):
            members = {keys[index]: entry for keys, entry in zip(trial_keys, group, strict=True)}
            self._add_round(round_key, members, repeats[index])

    def _add_round(self, round_key: str, members: dict[str, Entry], repeat: int) -> None:
        group = list(members.values())
        # Specs share a round only if the files that its trials might read are the same ones.
        sources = sorted(entry.configuration.settings["source"] or "" for entry in group)
        sharing = digest([round_key, str(group[0].spec.folder), sources])
        if sharing not in self._planned:
            self._planned[sharing] = self._plan_round(round_key, members, repeat)
        for key, entry in members.items():
            entry.trials.append(self._planned[sharing][key])

    def _plan_round(self, round_key: str, members: dict[str, Entry], repeat: int) -> dict[str, Trial]:
        tasks = {key: entry.identity.task for key, entry in members.items()}
        why_fresh = next(filter(None, map(_why_fresh, members.values())), None)
        standings = self._history.of_fresh_round(tasks, why_fresh) if why_fresh else self._history.of_round(tasks)
        attempt = max(self._history.last_attempt(list(members)), self._claimed.get(round_key, 0)) + 1
        trials = {}
        for key, standing in standings.items():
            stored = standing.record
            trials[key] = Trial(key, stored.attempt if stored else attempt, repeat, stored, standing.reason)
            trials[key].failures = [] if why_fresh else self._history.failures(key, tasks[key], trials[key].attempt)
            members[key].seconds = members[key].seconds or standing.seconds
        first = next(iter(members.values())).configuration
        seed = digest([first.settings["seed"], first.group])
        keys = list(members)
        order = [keys[index] for index in shuffled_order(len(keys), seed, repeat)]
        if pending := [(members[key], trials[key]) for key in order if trials[key].record is None]:
            self._claimed[round_key] = attempt
            for entry, _ in pending:  # hashed now and remembered, a large input is not read again in every round
                for name, deep in entry.identity.task.watched.items():
                    self._history.content(name, entry.identity.task.folder, deep)
            for node in dict.fromkeys(entry.identity.node for entry, _ in pending):
                on_node = [(entry, trial) for entry, trial in pending if entry.identity.node == node]
                self.rounds.append(Round(round_key, attempt, repeat, on_node))
        return trials
