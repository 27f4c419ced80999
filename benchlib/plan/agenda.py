"""What a run was asked for, and what it has settled so far. Each later stage plans from the same."""

from collections import Counter
from dataclasses import dataclass, field
from pathlib import Path

from benchlib.core.contracts import Refusal
from benchlib.core.settings import COMMIT
from benchlib.plan import stages
from benchlib.plan.changed_files import ChangedFiles
from benchlib.plan.checkouts import Checkouts
from benchlib.plan.identity import Identifier, Identity
from benchlib.plan.model import Entry
from benchlib.spec.model import Configuration, Spec
from benchlib.spec.targets import Targets
from benchlib.store.checkouts import Checkout
from benchlib.store.files import Hashes
from benchlib.store.paths import Store


@dataclass
class Agenda:
    specs: list[Spec]
    targets: Targets | None
    # An identity is worked out once in a run, since a trial that changes a file must not change what is left to run.
    grids: dict[str, list[Entry]] = field(default_factory=dict)
    commits: dict[tuple[str, str], Identity] = field(default_factory=dict)
    # The checkouts that this run has seen to, each with why it is of no use, if it is not.
    prepared: dict[Path, str | None] = field(default_factory=dict)


class Entries:
    """Gives configurations their identities. One that has a revision needs its checkout for that."""

    def __init__(self, agenda: Agenda, store: Store, hashes: Hashes) -> None:
        self._agenda, self._checkouts = agenda, Checkouts(store)
        self._identifier, self._changed_files = Identifier(store, hashes, agenda.targets), ChangedFiles(hashes)

    def unready(self, spec: Spec, configurations: list[Configuration]) -> list[Checkout]:
        wanted = {(one := self._checkouts.of(spec, cell)).root: one for cell in configurations if cell.revision}
        due = (checkout for root, checkout in wanted.items() if root not in self._agenda.prepared)
        return [checkout for checkout in due if not self._checkouts.is_ready(checkout)]

    def grid(self, spec: Spec) -> list[Entry]:
        if spec.name not in self._agenda.grids:
            self._agenda.grids[spec.name] = self._grid(spec)
        return [Entry(spec, entry.configuration, entry.identity) for entry in self._agenda.grids[spec.name]]

    def of_commit(self, spec: Spec, configuration: Configuration) -> Identity:
        """In a line of commits, several may have the same content, as after a revert."""
        assert configuration.revision
        commit = configuration.revision.facts[COMMIT]
        if (spec.name, commit) not in self._agenda.commits:
            self._agenda.commits[spec.name, commit] = self._identify(spec, configuration).with_parts(commit=commit)
        return self._agenda.commits[spec.name, commit]

    def _grid(self, spec: Spec) -> list[Entry]:
        entries = [Entry(spec, cell, self._identify(spec, cell)) for cell in spec.configurations]
        _number_twins(entries)
        if len({entry.identity.key for entry in entries}) < len(entries):
            raise Refusal(f"{spec.path}:1: duplicate cell: two differ only in how a path is spelled; keep one")
        for rivals in stages.rival_groups(entries):
            identities = self._changed_files.noted([rival.identity for rival in rivals], spec)
            for entry, identity in zip(rivals, identities, strict=True):
                entry.identity = identity
        return entries

    def _identify(self, spec: Spec, configuration: Configuration) -> Identity:
        if not configuration.revision:
            return self._identifier.identify(spec, configuration)
        checkout = self._checkouts.of(spec, configuration)
        if not (fault := self._agenda.prepared.get(checkout.root)):
            try:
                return self._identifier.identify(spec, configuration, checkout)
            except FileNotFoundError as error:
                fault = f"this revision has no {Path(error.filename).name}"
        return self._identifier.identify(spec, configuration).broken_by(fault)


def _number_twins(entries: list[Entry]) -> None:
    """Two revisions with the same content are still two rivals, as a branch and its clean working tree are."""
    seen = Counter[str]()
    for entry in (entry for entry in entries if entry.configuration.revision):
        key = entry.identity.key
        seen[key] += 1
        if seen[key] > 1:
            entry.identity = entry.identity.with_parts(twin=seen[key])
