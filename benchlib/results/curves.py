"""curves.csv: every evaluation of every training run."""

from benchlib.results.measured import Measured
from benchlib.results.sheets import ExtraTables
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import read_series

_COLUMNS = ("trial", "repeat", "epoch", "samples", "seconds", "training_seconds", "loss")


def curves(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    rows = [
        each.labels | {"configuration": each.key, "trial": record.trial, "repeat": record.repeat} | point
        for each in configurations
        for record in each.records
        for point in read_series(store, record).get("curve", [])
    ]
    scores = dict.fromkeys(name for row in rows for name in row["scores"])
    yield (
        "curves",
        [*configurations[0].labels, *_COLUMNS, *scores, "configuration"],
        (row | row["scores"] for row in rows),
    )
