"""curves.csv: every evaluation of every training run."""

from pathlib import Path

from benchlib.results.measured import Measured
from benchlib.results.sheets import write_sheet
from benchlib.store.paths import Store
from benchlib.store.records import read_series

_COLUMNS = ("trial", "repeat", "epoch", "samples", "seconds", "training_seconds", "loss")


def write_curves(path: Path, configurations: list[Measured], store: Store) -> None:
    rows = [
        each.labels | {"configuration": each.key, "trial": record["trial"], "repeat": record["repeat"]} | point
        for each in configurations
        for record in each.records
        for point in read_series(store, record).get("curve", [])
    ]
    scores = dict.fromkeys(name for row in rows for name in row["scores"])
    write_sheet(
        path, [*configurations[0].labels, *_COLUMNS, *scores, "configuration"], (row | row["scores"] for row in rows)
    )
