"""predictions.csv: what a change should bring, worked out from measured parts."""

from collections import defaultdict
from collections.abc import Callable, Iterator

from benchlib.core import stats
from benchlib.results import replay
from benchlib.results.csv_files import ExtraTables
from benchlib.results.measured import Measured
from benchlib.store.files import read_cache
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record

_Model = Callable[[Record, Store], Iterator[tuple[str, float]]]
_METRIC = "samples_per_s"
_COLUMNS = ("what_if", "metric", "measured", "predicted", "low", "high", "ratio", "configuration")


def predictions(what_ifs: _Model, order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    rows = []
    for configuration in configurations:
        rates = defaultdict(list)
        for record in (one for one in configuration.valid if not one.smoke):
            for change, factor in what_ifs(record, store):
                rates[change].append((record.metrics[_METRIC], factor * record.metrics[_METRIC]))
        for change, pairs in rates.items():
            measured, predicted = map(stats.typical, zip(*pairs, strict=True))
            cells = (change, _METRIC, measured.value, *predicted, predicted.value / measured.value, configuration.key)
            rows.append(configuration.labels | dict(zip(_COLUMNS, cells, strict=True)))
    if rows:
        yield "predictions", [*configurations[0].labels, *_COLUMNS], rows


def with_more_ranks(record: Record, store: Store) -> Iterator[tuple[str, float]]:
    is_replicated = record.settings.get("parallel") != "fsdp"  # the replay knows only DDP's all-reduce
    if is_replicated and record.settings["profile"] and (ranks := record.settings["ranks"]) > 1:
        trace, step = read_cache(store.trace(record.name)), record.metrics["seconds_per_batch"]
        for more in (2 * ranks, 4 * ranks) if trace else ():
            if (added := replay.added_seconds(trace, ranks, more)) is not None:
                yield f"{more} ranks, each with the same batch and hardware", more / ranks * step / (step + added)
