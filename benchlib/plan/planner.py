"""What a run would do."""

from collections.abc import Collection, Sequence
from dataclasses import replace
from statistics import fmean
from typing import Any

from benchlib.components import registry
from benchlib.core.contracts import Failure, Refusal
from benchlib.core.settings import digest, label
from benchlib.core.tasks import Conversion, Task
from benchlib.ml import origin
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.conversion.existing import INDEX
from benchlib.plan import stages, suites
from benchlib.plan.agenda import Agenda, Entries
from benchlib.plan.cache import TrialCache
from benchlib.plan.history import follow_commits
from benchlib.plan.model import Entry, Plan, Round, SpecPlan
from benchlib.plan.rounds import Rounds
from benchlib.spec.model import Spec
from benchlib.spec.targets import Targets
from benchlib.store.files import Hashes
from benchlib.store.manifests import Described, Manifest, manifest_if_whole
from benchlib.store.paths import Store, conversion_name

_CHANGES = {
    "data": "the dataset changed",
    "held_out": "the held-out data changed",
    "code": "benchlib's measuring code changed",
    "storage": "data_dir is on another disk or server",
    "metric": "the metric changed",
    "kind": "the kind changed",
    "revision": "the revision's content changed",
    "build": "the build changed",
    "broken": "the outcome of its build or installation changed",
    "differing": "other files differ between the sides",
}
_STAND_IN_BYTES = 20_000


def make_plan(specs: Sequence[Spec], store: Store, targets: Targets | None = None) -> Plan:
    """Reads files and writes none."""
    return plan_agenda(Agenda(list(specs), targets), store)


def plan_agenda(agenda: Agenda, store: Store, settled: Collection[str] = ()) -> Plan:
    """The `settled` records are the current run's own, and stand however they ended."""
    hashes, node = Hashes(store.hashes), agenda.targets["cpu"] if agenda.targets else None
    cache = TrialCache(store, hashes, settled, on_cluster=bool(agenda.targets))
    planned, identified = Rounds(store, cache, settled), Entries(agenda, store, hashes)
    try:
        by_spec = {spec.name: _plan_spec(spec, identified, planned) for spec in agenda.specs}
    except OSError as error:
        raise Refusal(f"{error.filename}: cannot read it: {error.strerror}; make it readable") from None
    except Failure as failure:
        raise Refusal(str(failure)) from None
    rounds = _in_turns(planned.to_run)
    entries = [entry for round_ in rounds for entry, _ in round_.trials]
    # A later stage may want any cell's data.
    entries += [entry for spec_plan in by_spec.values() if spec_plan.is_waiting for entry in spec_plan.grid]
    distinct = {conversion_name(one.writing): one for entry in entries for one in entry.identity.conversions}.values()
    conversions = [replace(conversion, stored=_is_stored(conversion, cache)) for conversion in distinct]
    due = [conversion for conversion in conversions if conversion.writing.remote or not conversion.stored]
    return Plan(by_spec, rounds, due, hashes, node, agenda)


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


def _is_stored(conversion: Conversion, cache: TrialCache) -> bool:
    data, task = Converted.of(conversion.writing), conversion.reading
    if not data or data.unsteady:
        return False
    return not (cache.changed_imports(data.imports, task) or cache.changed_things(data.used, task))


def _plan_spec(spec: Spec, entries: Entries, rounds: Rounds) -> SpecPlan:
    last_tables = manifest_if_whole(rounds.store, spec.name)
    if spec.commit_range:
        spec_plan = follow_commits(spec, entries, rounds, last_tables.route if last_tables else None)
    elif unready := entries.unready(spec, spec.configurations):
        return SpecPlan(spec, [], [], later_trials=stages.most_trials(spec), checkouts=unready)
    else:
        follow = suites.follow if registry.kind(spec.kind).is_suite else stages.follow
        spec_plan = follow(entries.grid(spec), rounds)
    _explain(stages.rival_groups(spec_plan.planned), last_tables)
    return spec_plan


def _explain(groups: list[list[Entry]], manifest: Manifest | None) -> None:
    """Gives reasons and durations to trials that were never tried, from the spec's last tables."""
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
        more = manifest and len(entry.trials) > manifest.repeats and not manifest.smoke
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
