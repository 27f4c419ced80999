"""A configuration's records, as numbers."""

from dataclasses import dataclass, field

from benchlib.core.tasks import REACHED
from benchlib.store.records import Record

# By repeat and attempt.
Values = dict[tuple[int, int], float]


@dataclass
class Measured:
    key: str
    labels: dict[str, str]
    group: dict[str, str]
    records: list[Record]
    # The trials that ran on unlike hardware.
    left_out: list[str] = field(default_factory=list)
    # A hash of the user's code that it imports, and of its libraries' versions.
    code: str | None = None
    # Which folder it is from, where two are compared.
    origin: str = ""
    # The content of its own copies of the files that differ from its rivals', and which of those are code.
    own: dict[str, str] = field(default_factory=dict)
    own_code: list[str] = field(default_factory=list)
    # The keys of its converted data.
    data: tuple[str | None, ...] = ()
    # How earlier attempts at its trials failed.
    failures: list[str] = field(default_factory=list)

    @property
    def valid(self) -> list[Record]:
        return [record for record in self.records if record["status"] == "ok"]

    @property
    def imported(self) -> tuple[str | None, set[str]]:
        return self.code, {content for record in self.records for content in record["imports"].values()}

    def values(self, metric: str) -> Values:
        """Its valid measurements, by the round that each was taken in."""
        valid = [record for record in self.valid if metric in record["metrics"]]
        kept = valid[-1:] if metric in self.gathered("measured_once") else valid
        return {(record["repeat"], record["attempt"]): record["metrics"][metric] for record in kept}

    def bounds(self, metric: str) -> Values:
        """For the runs that ended before the target: what the metric would have exceeded, or 0."""
        missed = (record for record in self.records if metric in record["at_least"])
        return {(record["repeat"], record["attempt"]): record["at_least"][metric] for record in missed}

    @property
    def has_target(self) -> bool:
        # A command may have a setting and a metric of these names, with meanings of its own.
        return self.records[0]["kind"] != "command" and bool(self.records[0]["settings"].get("quality"))

    @property
    def misses(self) -> int:
        """How many trials fell short of the spec's `quality`."""
        return len(self._missed)

    @property
    def first_miss(self) -> str:
        return str(self._missed[0]["reason"])

    @property
    def _missed(self) -> list[Record]:
        records = self.records if self.has_target else []
        return [each for each in records if each["at_least"] or each["metrics"].get(REACHED) == 0]

    @property
    def jobs(self) -> dict[tuple[int, int], str]:
        return {(record["repeat"], record["attempt"]): record.get("job", "") for record in self.records}

    def why_not(self, metric: str) -> list[str]:
        return list(dict.fromkeys(each["unmeasured"][metric] for each in self.records if metric in each["unmeasured"]))

    def gathered(self, part: str) -> list[str]:
        return list(dict.fromkeys(text for record in self.records for text in record[part]))
