"""The setting `nodes`, which spreads a trial's ranks over a cluster."""

import json
from collections.abc import Iterator
from typing import NamedTuple

from benchlib.core.options import Option, whole
from benchlib.core.settings import Settings

NODES = Option(whole(1, 256), "A cluster's nodes, which take equal shares of the ranks. Default: 1.")
# Tells a trial's process its Place.
PLACE_VARIABLE = "BENCHLIB_NODE"
# The series with the seconds that each rank spent on its own work, without waiting for the others.
RANK_SECONDS = "rank_seconds"


class Place(NamedTuple):
    node: int = 0
    nodes: int = 1
    # A folder that all nodes see.
    meeting: str = ""

    @property
    def text(self) -> str:
        return json.dumps(self)

    @classmethod
    def read(cls, text: str | None) -> "Place":
        return cls(*json.loads(text or "[]"))


def node_count(settings: Settings) -> int:
    return int(settings.get("nodes") or 1)


def with_ranks(settings: Settings, written: set[str]) -> Settings:
    """One on each node, unless the spec says how many."""
    return settings | {"ranks": settings["nodes"]} if node_count(settings) > 1 and "ranks" not in written else settings


def node_problems(settings: Settings) -> Iterator[tuple[str, str]]:
    if (ranks := settings["ranks"] or 1) % (nodes := node_count(settings)):
        yield "nodes", f"{nodes} nodes cannot share `ranks: {ranks}`; it counts all ranks, so make it a multiple"
