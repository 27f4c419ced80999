"""Which stored trials still stand, and why the others must run."""

import os
import subprocess
from collections.abc import Collection, Iterable
from contextlib import suppress
from dataclasses import dataclass, field
from functools import cache

from benchlib.components import registry, used
from benchlib.components.interpreters import find_program, worker_python
from benchlib.components.plugins import import_root
from benchlib.components.used import repository_and_revision
from benchlib.core import settings
from benchlib.core.settings import digest, texts_in
from benchlib.core.tasks import FAILED, RETRIED, Task
from benchlib.plan.checkouts import commands_python
from benchlib.store.files import Hashes
from benchlib.store.inputs import named_files
from benchlib.store.paths import Store, record_name
from benchlib.store.records import Record, read_record, stored_attempts

# A download would move the cache's own ref. The hub names the commit even where that lacks the file.
_ASK = """
import sys
sys.path = [entry for entry in sys.path if entry]
import huggingface_hub as hub
try:
    print(hub.get_hf_file_metadata(hub.hf_hub_url(sys.argv[1], "config.json", revision=sys.argv[2])).commit_hash or "")
except hub.errors.HfHubHTTPError as error:
    print(error.response.headers.get("X-Repo-Commit", ""))
"""


class Hub:
    def __init__(self) -> None:
        self._answers: dict[str, str] = {}

    def commit(self, ref: str, task: Task) -> str:
        """It is empty if the spec does not name the repository, or the hub does not answer."""
        repository, revision = repository_and_revision(ref)
        if not any(repository in text for text in texts_in(task.settings)):
            return ""
        variables = os.environ | {"HF_HUB_DISABLE_TELEMETRY": "1"} | settings.environment(task.settings)
        question = repr([ref, {name: value for name, value in variables.items() if name.startswith("HF_")}])
        if question not in self._answers:
            self._answers[question] = ""
            command = [_python_of(task) or "python", "-c", _ASK, repository, revision]
            with suppress(OSError):  # the trial will say why its interpreter does not start
                printed = subprocess.run(command, env=variables, capture_output=True, text=True).stdout
                self._answers[question] = "".join(printed.splitlines()[-1:])
        return self._answers[question]


def _python_of(task: Task) -> str | None:
    if registry.kind(task.kind).trial or task.settings["python"]:
        return worker_python(task.settings, task.folder)
    return commands_python(task.kind, task.settings, task.folder)


INTERRUPTED = "its round was interrupted"
DAMAGED = "is damaged"
_SYSTEM_FOLDERS = ("/usr/", "/bin/", "/sbin/")


@dataclass
class TrialState:
    """A trial's stored record, or else the reason to run it. No reason: it was never tried."""

    record: Record | None = None
    reason: str | None = None
    seconds: float | None = None


@dataclass
class _Attempts:
    # Finished records whose files are as they were, by attempt.
    usable: dict[int, Record] = field(default_factory=dict)
    # What is wrong with the newest of the others, and whether that is a changed file.
    reason: str | None = None
    stale: bool = False
    seconds: float | None = None


class TrialCache:
    def __init__(self, store: Store, hashes: Hashes, settled: Collection[str], on_cluster: bool) -> None:
        self._hashes, self._settled, self._on_cluster = hashes, settled, on_cluster
        self._hub, self._states = Hub(), dict[tuple[str, str], str | None]()
        self._attempts = stored_attempts(store)
        self._read = cache(lambda key, attempt: read_record(store, record_name(key, attempt)))
        self.content = cache(lambda name, folder, deep: hashes.of_files(named_files(name, folder, deep)))
        self._inputs: dict[str, set[str]] = {}
        self._outputs: dict[str, set[str]] = {}

    def last_attempt(self, keys: list[str]) -> int:
        return max(self._attempts.get(key, [0])[0] for key in keys)

    def changed_imports(self, imports: dict[str, str], task: Task) -> list[str]:
        return self._hashes.changed(imports, import_root(task.settings, task.folder)) if imports else []

    def changed_things(self, things: dict[str, str], task: Task, outputs: Collection[str] = ()) -> list[str]:
        """Of what a task was seen to use."""
        setting, changed = digest([task.spec_folder, task.settings]) if things else "", []
        for thing in (thing for thing in things if thing not in outputs):
            if (setting, thing) not in self._states:
                self._states[setting, thing] = self._state(thing, task)
            changed += [used.in_words(thing)] if self._states[setting, thing] not in (things[thing], None) else []
        return changed

    def _state(self, thing: str, task: Task) -> str | None:
        """It is None where this machine cannot tell."""
        sort, _, name = thing.partition(":")
        if sort == used.PROGRAM and self._on_cluster:
            program = find_program(name, task.settings, task.folder)
            if not program or program.startswith(_SYSTEM_FOLDERS):  # each node has its own
                return None
        return (sort == used.HUB_REF and self._hub.commit(name, task)) or used.state_of(thing, task, self._hashes)

    def note_inputs(self, rivals: list[list[str]]) -> None:
        """Learn from all trials of each configuration which files it only reads.

        Such a file that changed during one of them was edited meanwhile, and is not that trial's output.
        One that a rival writes in every trial is an output for them all.
        """
        outputs: set[str] = set()
        for keys in rivals:
            newest = (self._read(key, self._attempts[key][0]) for key in keys if key in self._attempts)
            finished = [record for record in newest if record and record.status == "ok"]
            read = {name for record in finished for name in (*record.files, *record.used) if name not in record.written}
            # A file that the first trial made is known only to the later ones.
            outputs |= set(finished[-1].written) & set(finished[-2].written) - read if finished[1:] else set()
            self._inputs |= dict.fromkeys(keys, read)
            self._outputs |= dict.fromkeys(keys, outputs)

    def _changes(self, record: Record, task: Task) -> list[str]:
        outputs = set(record.written) - self._inputs[record.trial] | self._outputs[record.trial]
        # By position, since a name that holds the project's path changes when the project moves.
        pairs = zip(record.files.items(), task.watched.items(), strict=False)
        edited = [
            name
            for (recorded, content), (name, deep) in pairs
            if outputs.isdisjoint([recorded, name]) and content != self.content(name, task.folder, deep)
        ]
        edited += self.changed_imports(record.imports, task) + self.changed_things(record.used, task, outputs)
        return list(dict.fromkeys([*record.unsteady, *edited]))

    def failures(self, key: str, task: Task, before: int) -> list[str]:
        """A trial's earlier attempts that failed with its files as they are now. A retry must not hide them."""
        earlier = (self._read(key, attempt) for attempt in self._attempts.get(key, []) if attempt < before)
        failed = (
            record for record in earlier if record and record.status in FAILED and not self._changes(record, task)
        )
        return [f"{record.status}: {record.reason}" for record in failed]

    def of_round(self, tasks: dict[str, Task]) -> dict[str, TrialState]:
        """The standing of each trial of one round, by key."""
        pasts = {key: self._past(key, task) for key, task in tasks.items()}
        stale = next((past.reason for past in pasts.values() if past.stale), None)
        together = max(set.intersection(*(set(past.usable) for past in pasts.values())), default=None)
        begun = any(past.usable for past in pasts.values())
        standings = {}
        for key, past in pasts.items():
            record, reason = None, past.reason
            if stale:  # changed code must meet its rivals in a shared round, not their stored results
                reason = reason or f"shares its rounds with another: {stale}"
            elif past.usable:
                record, reason = past.usable[together or max(past.usable)], None
            elif begun:
                reason = reason or INTERRUPTED
            standings[key] = TrialState(record, reason, past.seconds)
        return standings

    def tried_since(self, keys: Iterable[str], moment: str) -> list[Record]:
        """The last attempts that are the current run's, or began after that moment."""
        last = (self._read(key, self._attempts[key][0]) for key in keys if key in self._attempts)
        return [record for record in last if record and (record.started > moment or record.name in self._settled)]

    def is_stale(self, key: str, task: Task) -> bool:
        return self._past(key, task).stale

    def _past(self, key: str, task: Task) -> _Attempts:
        past = _Attempts()
        for attempt in self._attempts.get(key, []):
            record = self._read(key, attempt)
            if record is None:
                past.reason = past.reason or f"the record {record_name(key, attempt)}.json {DAMAGED}"
                continue
            past.seconds = past.seconds or record.duration_seconds
            if record_name(key, attempt) in self._settled:
                past.usable[attempt] = record
                break
            if changed := self._changes(record, task):
                past.stale |= past.reason is None
                past.reason = past.reason or f"{', '.join(changed[:3])} changed"
            elif record.status in RETRIED:
                past.reason = past.reason or f"retry after {record.status}"
                break  # an older success must not hide it
            else:
                past.usable[attempt] = record
        past.stale &= not past.usable
        return past
