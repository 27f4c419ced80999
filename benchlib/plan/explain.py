"""Reasons and durations for trials that were never tried, from the spec's last tables."""

from statistics import fmean
from typing import Any

from benchlib.core.settings import digest, label
from benchlib.plan.model import Entry
from benchlib.store.manifests import Described, Manifest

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
