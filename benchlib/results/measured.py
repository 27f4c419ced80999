"""A configuration's records, as numbers."""

from dataclasses import dataclass

from benchlib.components import registry
from benchlib.core.settling import SLOWING
from benchlib.core.tasks import REACHED
from benchlib.store.manifests import Subject
from benchlib.store.records import Record

# By repeat and attempt.
Values = dict[tuple[int, int], float]


@dataclass
class Measured(Subject):
    records: list[Record]
    # Which folder it is from, where two are compared.
    origin: str = ""

    @property
    def valid(self) -> list[Record]:
        return [record for record in self.records if record.status == "ok"]

    @property
    def imported(self) -> tuple[str | None, set[str]]:
        return self.code, {content for record in self.records for content in record.imports.values()}

    def values(self, metric: str) -> Values:
        """Its valid measurements, by the round that each was taken in."""
        valid = [record for record in self.valid if metric in record.metrics]
        kept = valid[-1:] if metric in self.gathered("measured_once") else valid
        return {(record.repeat, record.attempt): record.metrics[metric] for record in kept}

    def bounds(self, metric: str) -> Values:
        """For the runs that ended before the target: what the metric would have exceeded, or 0."""
        missed = (record for record in self.records if metric in record.at_least)
        return {(record.repeat, record.attempt): record.at_least[metric] for record in missed}

    @property
    def never_settles(self) -> bool:
        """Its trials agree only since they are equally long, so their spread is no measure of its error."""
        return SLOWING in self.gathered("caveats")

    @property
    def has_target(self) -> bool:
        # A command may have a setting and a metric of these names, with meanings of its own.
        return "quality" in registry.kind(self.records[0].kind).options and bool(
            self.records[0].settings.get("quality")
        )

    @property
    def misses(self) -> int:
        """How many trials fell short of the spec's `quality`."""
        return len(self._missed)

    @property
    def first_miss(self) -> str:
        return self._missed[0].reason

    @property
    def _missed(self) -> list[Record]:
        records = self.records if self.has_target else []
        return [record for record in records if record.at_least or record.metrics.get(REACHED) == 0]

    @property
    def jobs(self) -> dict[tuple[int, int], str]:
        return {(record.repeat, record.attempt): record.job for record in self.records}

    def why_not(self, metric: str) -> list[str]:
        return list(dict.fromkeys(record.unmeasured[metric] for record in self.records if metric in record.unmeasured))

    def gathered(self, part: str) -> list[str]:
        return list(dict.fromkeys(text for record in self.records for text in getattr(record, part)))
