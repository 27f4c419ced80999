"""A plan: every trial of some specs, either cached or to run."""

from dataclasses import dataclass, field

from benchlib.core.contracts import Conversion
from benchlib.plan.identity import Identity
from benchlib.spec.model import Configuration, Spec
from benchlib.support.hashes import Hashes
from benchlib.support.records import Record
from benchlib.support.store import record_name


@dataclass
class Trial:
    key: str
    attempt: int
    repeat: int
    # Its stored record, or else why it has to run.
    record: Record | None
    reason: str | None

    @property
    def name(self) -> str:
        return record_name(self.key, self.attempt)


@dataclass
class Entry:
    """A configuration with its trials."""

    spec: Spec
    configuration: Configuration
    identity: Identity
    trials: list[Trial] = field(default_factory=list)
    # How long one trial should take, going by earlier ones.
    seconds: float | None = None

    @property
    def pending(self) -> list[Trial]:
        return [trial for trial in self.trials if trial.record is None]


@dataclass
class Round:
    """The trials of one comparison group and repeat that have to run, in their order."""

    key: str
    attempt: int
    repeat: int
    trials: list[tuple[Entry, Trial]]

    @property
    def name(self) -> str:
        return record_name(self.key, self.attempt)


@dataclass
class Plan:
    specs: list[Spec]
    entries: dict[str, list[Entry]]
    rounds: list[Round]
    conversions: list[Conversion]
    hashes: Hashes

    @property
    def configurations(self) -> int:
        return sum(map(len, self.entries.values()))

    @property
    def trials(self) -> int:
        return sum(len(spec.configurations) * spec.repeats for spec in self.specs)

    @property
    def cached(self) -> int:
        return self.trials - sum(len(entry.pending) for entries in self.entries.values() for entry in entries)

    @property
    def to_run(self) -> list[tuple[Entry, Trial]]:
        return [trial for each in self.rounds for trial in each.trials]

    @property
    def seconds(self) -> float | None:
        """None until there is an earlier trial of each spec to go by."""
        each = [entry.seconds for entry, _ in self.to_run]
        return None if None in each else sum(filter(None, each))
