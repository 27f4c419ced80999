"""The tables with a row for each point of a series that trials recorded."""

from benchlib.results.csv_files import ExtraTables
from benchlib.results.measured import Measured
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import read_series

_CURVE_COLUMNS = ("trial", "repeat", "epoch", "samples", "seconds", "training_seconds", "loss")
# A shorter trial has no point, so its series need not be read.
_SHORTEST_SECONDS = 0.5


def curves(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    """curves.csv: every evaluation of every training run."""
    rows = [
        measured.labels | {"configuration": measured.key, "trial": record.trial, "repeat": record.repeat} | point
        for measured in configurations
        for record in measured.records
        for point in read_series(store, record).get("curve", [])
    ]
    scores = dict.fromkeys(name for row in rows for name in row["scores"])
    columns = [*configurations[0].labels, *_CURVE_COLUMNS, *scores, "configuration"]
    yield "curves", columns, (row | row["scores"] for row in rows)


def time_lines(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    """telemetry.csv: what the machine did in the course of each trial."""
    rows = []
    for measured in configurations:
        for record in (one for one in measured.records if one.duration_seconds > _SHORTEST_SECONDS):
            series = read_series(store, record)
            for point in series.get("telemetry", []):
                timed = any(start <= point["seconds"] <= end for start, end in series["timed"])
                facts = {"configuration": measured.key, "trial": record.trial, "repeat": record.repeat}
                rows.append(facts | {"timed": str(timed).lower()} | point)
    if rows:
        yield "telemetry", list(dict.fromkeys(name for row in rows for name in row)), rows
