"""profile.csv, similarity.csv and proposals.csv: where a step's time goes, and which other work is like it."""

import itertools
import math
from collections import Counter
from functools import cache
from typing import Any, NamedTuple

from benchlib.results.csv_files import ExtraTables
from benchlib.results.measured import Measured
from benchlib.store.manifests import TableOrder
from benchlib.store.paths import Store
from benchlib.store.records import Record, read_series

_PROPOSAL_COLUMNS = ("proposed_model", "proposed_batch_size", "parameters_ratio", "macs_ratio", "note")
_WIDTHS = (32, 48, 64, 100, 128, 192, 256, 384, 512, 768, 1024)
_OPTIONS_BY_FAMILY: dict[str, dict[str, Any]] = {
    "paradnn-fc": {
        "layers": (1, 2, 3, 4, 6, 8, 12, 16, 24, 32, 64, 128),
        "nodes": (*_WIDTHS, 1536, 2048, 3072, 4096, 8192),
        "inputs": (200, 800, 2000, 8000),
        "outputs": (10, 1000),
    },
    "paradnn-cnn": {
        "block": ("residual", "bottleneck"),
        "blocks": (1, 2, 3, 4, 6, 8),
        "filters": (4, 8, 16, 24, 32, 48, 64, 96),
        "side": (32, 64, 100, 150, 224, 300),
        "outputs": (10, 1000),
    },
    "paradnn-rnn": {
        "cell": ("basic", "gru", "lstm"),
        "layers": (1, 2, 3, 4, 6, 9, 13),
        "size": _WIDTHS,
        "length": (10, 32, 60, 90),
        "vocabulary": (32, 1024, 10_000),
    },
}
# A family is chosen if its operators take this share of the time in all products.
_DECIDING_SHARE = 0.2
# Depth and batch size decide less of a step's time than its weights and its products do.
_LESSER_WEIGHT = 0.1
_VIEWS = ("operator type", "layer")
# The table of pairs grows with the square.
_MOST_COMPARED = 200


def profiles(order: TableOrder, configurations: list[Measured], store: Store) -> ExtraTables:
    parts, proposals, mixes = [], [], {}
    for measured in configurations:
        valid = (record for record in measured.valid if record.settings["profile"])
        if not (trials := [series for record in valid if "profile" in (series := read_series(store, record))]):
            continue
        named = measured.labels | {"configuration": measured.key}
        seconds = {view: _mean([trial["profile"][view] for trial in trials]) for view in _VIEWS}
        parts += [named | row for view in _VIEWS for row in _rows(view, seconds[view])]
        mixes[measured.key] = seconds["operator type"]
        proposals.append(named | _proposal(mixes[measured.key], measured.valid[0], trials[0]["arrays"]))
    if not parts:
        return
    axes, compared = list(configurations[0].labels), list(mixes)[:_MOST_COMPARED]
    pairs = (
        {"configuration": key, "other": other, "similarity": _cosine(mixes[key], mixes[other])}
        for key in compared
        for other in compared
    )
    yield "profile", [*axes, "by", "part", "seconds", "share", "configuration"], parts
    yield "similarity", ["configuration", "other", "similarity"], pairs
    yield "proposals", [*axes, *_PROPOSAL_COLUMNS, "configuration"], proposals


def _mean(trials: list[dict[str, float]]) -> dict[str, float]:
    total: Counter[str] = sum(map(Counter, trials), Counter())
    return {part: seconds / len(trials) for part, seconds in total.most_common()}


def _rows(view: str, seconds: dict[str, float]) -> list[dict[str, Any]]:
    total = sum(seconds.values())
    return [{"by": view, "part": part, "seconds": spent, "share": spent / total} for part, spent in seconds.items()]


def _cosine(one: dict[str, float], other: dict[str, float]) -> float:
    shared = sum(seconds * other.get(part, 0) for part, seconds in one.items())
    return shared / math.hypot(*one.values()) / math.hypot(*other.values())


class _Candidate(NamedTuple):
    options: dict[str, Any]
    parameters: int
    macs: int
    arrays: int


def _proposal(seconds: dict[str, float], record: Record, arrays: int) -> dict[str, Any]:
    """The generated model that is closest to a profiled one, as AI Matrix proposes one.

    The profile picks the family. In it, the model and batch size come nearest in weights, products and depth.
    """
    metrics, ranks = record.metrics, record.settings["ranks"]
    if "macs" not in metrics:
        return {"note": record.unmeasured["macs"]}
    batch_size = int(record.observed["a global batch of"]) / ranks
    macs, family = metrics["macs"] * batch_size, _family(seconds)

    def fitted_batch(candidate: _Candidate) -> int:
        return max(round(macs / candidate.macs), 2)

    def ratios(candidate: _Candidate) -> tuple[float, float]:
        return candidate.parameters / metrics["parameters"], candidate.macs * fitted_batch(candidate) / macs

    def distance(candidate: _Candidate) -> float:
        lesser = (candidate.arrays / arrays, fitted_batch(candidate) / batch_size)
        return sum(math.log(ratio) ** 2 for ratio in ratios(candidate)) + _LESSER_WEIGHT * sum(
            math.log(ratio) ** 2 for ratio in lesser
        )

    best = min(_candidates(family), key=distance)
    written = ", ".join(f"{key}: {value}" for key, value in {"name": family, **best.options}.items())
    return dict(zip(_PROPOSAL_COLUMNS, (f"{{{written}}}", fitted_batch(best), *ratios(best), ""), strict=True))


def _family(seconds: dict[str, float]) -> str:
    telling = {"paradnn-cnn": seconds.get("convolution", 0), "paradnn-rnn": seconds.get("recurrent", 0)}
    products = sum(telling.values()) + seconds.get("matrix product", 0) + seconds.get("attention", 0)
    family = max(telling, key=telling.__getitem__)
    return family if telling[family] > _DECIDING_SHARE * products else "paradnn-fc"


@cache
def _candidates(family: str) -> list[_Candidate]:
    # The tables of other kinds need not wait for `ml` to load.

    from benchlib.ml import catalog
    from benchlib.ml.models._bases import Described

    model, space = catalog.model(family), _OPTIONS_BY_FAMILY[family]
    assert isinstance(model, Described)
    choices = (dict(zip(space, values, strict=True)) for values in itertools.product(*space.values()))
    described = ((options, model.describe(options)) for options in choices)
    return [_Candidate(options, net.parameters, net.macs, len(net.weights)) for options, net in described]
