"""predictions.csv: what a change should bring, worked out from measured parts."""

from collections import defaultdict
from collections.abc import Iterator

from benchlib.core import stats
from benchlib.results import pipeline, replay
from benchlib.results.measured import Measured
from benchlib.results.sheets import write_sheet
from benchlib.store.files import read_cache
from benchlib.store.paths import Store, record_name
from benchlib.store.records import Record

_METRIC = "samples_per_s"
_COLUMNS = ("what_if", "metric", "measured", "predicted", "low", "high", "ratio", "configuration")


def write_predictions(spec: str, configurations: list[Measured], store: Store) -> None:
    rows = []
    for each in configurations:
        rates = defaultdict(list)
        for record in (one for one in each.valid if not one["smoke"]):
            for change, factor in _what_ifs(record, store):
                rates[change].append((record["metrics"][_METRIC], factor * record["metrics"][_METRIC]))
        for change, pairs in rates.items():
            measured, predicted = map(stats.typical, zip(*pairs, strict=True))
            cells = (change, _METRIC, measured.value, *predicted, predicted.value / measured.value, each.key)
            rows.append(each.labels | dict(zip(_COLUMNS, cells, strict=True)))
    if rows:
        write_sheet(store.sheet(spec, "predictions"), [*configurations[0].labels, *_COLUMNS], rows)


def _what_ifs(record: Record, store: Store) -> Iterator[tuple[str, float]]:
    settings = record["settings"]
    if record["kind"] == "loader":
        yield from pipeline.what_ifs(record)
    elif record["kind"] == "step" and settings["profile"] and (ranks := settings["ranks"]) > 1:
        trace = read_cache(store.trace(record_name(record["trial"], record["attempt"])))
        step = record["metrics"]["seconds_per_batch"]
        for more in (2 * ranks, 4 * ranks) if trace else ():
            if (added := replay.added_seconds(trace, ranks, more)) is not None:
                yield f"{more} ranks, each with the same batch and hardware", more / ranks * step / (step + added)
