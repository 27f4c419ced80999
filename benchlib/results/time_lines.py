"""telemetry.csv: what the machine did in the course of each trial."""

from benchlib.results.measured import Measured
from benchlib.results.sheets import ExtraTables
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import read_series

# A shorter trial has no point, so its series need not be read.
_SHORTEST_SECONDS = 0.5


def time_lines(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    rows = []
    for each in configurations:
        for record in (one for one in each.records if one.duration_seconds > _SHORTEST_SECONDS):
            series = read_series(store, record)
            for point in series.get("telemetry", []):
                timed = any(start <= point["seconds"] <= end for start, end in series["timed"])
                facts = {"configuration": each.key, "trial": record.trial, "repeat": record.repeat}
                rows.append(facts | {"timed": str(timed).lower()} | point)
    if rows:
        yield "telemetry", list(dict.fromkeys(name for row in rows for name in row)), rows
