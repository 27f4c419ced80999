"""The jobs of a run and what each waits for. Cached rounds are absent, so nothing in Snakemake can rerun them."""

from dataclasses import dataclass, field

from benchlib.workflow.resources import Resources


@dataclass
class RoundJob:
    after: list[str]
    place: int
    asks: Resources


@dataclass
class TableJob:
    after: list[str]
    is_waiting: bool
    digest: str


@dataclass
class Graph:
    rounds: dict[str, RoundJob]
    tables: dict[str, TableJob]
    conversions: list[str]
    # The graph of a later stage has neither of these.
    report: str = ""
    conversions_ask: Resources = field(default_factory=dict)
