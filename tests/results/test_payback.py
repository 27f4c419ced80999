"""After how many epochs converting pays, from trials whose truth is known."""

import random
from types import SimpleNamespace

import pytest

from benchlib.report.details import payback as payback_sentences
from benchlib.results.measured import Measured
from benchlib.results.payback import payback
from benchlib.store.records import Record

ORDER = SimpleNamespace(smoke=False, route=None, comparison=None)
WOBBLE = (0, 0.01, -0.01, 0.02, -0.02)


def side(loader, seconds, cost=None, first=None, startup=0, unchecked=(), **labels):
    """Without a cost, it read the shards in place."""
    blank = dict.fromkeys(("trial", "round", "started", "finished", "benchlib"), "")
    blank |= dict.fromkeys(("attempt", "position", "seed", "duration_seconds"), 1)
    blank |= {"kind": "loader", "settings": {}, "smoke": False, "versions": {}, "identity": {}, "machine": {}}
    blank |= {"observed": {} if cost else {"in place": "yes"}, "unchecked": dict.fromkeys(unchecked, "")}
    once = {"source_read_seconds": cost / 4, "conversion_seconds": 3 * cost / 4, "disk_bytes": 5e9} if cost else {}
    times = (
        {"first_epoch_seconds": first or each} | ({"later_epoch_seconds": each} if first else {}) for each in seconds
    )
    records = [
        Record(**blank, repeat=repeat, metrics=once | each | {"startup_seconds": startup})
        for repeat, each in enumerate(times, 1)
    ]
    labels = {"loader": loader, **labels}
    return Measured(str(labels), labels, {}, records)


def around(seconds):
    return [seconds + each for each in WOBBLE]


def rows_of(*sides):
    ((_, columns, rows),) = payback(ORDER, list(sides), None)
    return [{column: row.get(column) for column in columns} for row in rows]


def sentences_of(*sides):
    varied = [axis for axis in sides[0].labels if len({each.labels[axis] for each in sides}) > 1]
    by_key = {each.key: each for each in sides}
    return payback_sentences(SimpleNamespace(extra_tables={"payback": rows_of(*sides)}, by_key=by_key, varied=varied))


IN_PLACE = side("webdataset", [10] * 5)


def test_each_verdict_is_said_with_its_cost():
    known = {"a": (around(8), 99), "b": (around(12), 50), "c": (around(10), 7), "d": ([6, 13, 9], 20)}
    rivals = [side(name, seconds, cost, first=seconds[0]) for name, (seconds, cost) in known.items()]
    assert sentences_of(side("webdataset", [10] * 5, first=10), *rivals) == [
        "Converting for `a` pays after 50 epochs (49 to 51): it costs 99.0 s and 5,000 MB once, and "
        "saves 2.00 s an epoch (1.97 to 2.03) against reading in place.",
        "Converting never pays for `b` (at a cost of 50.0 s): its epochs are slower.",
        "Converting never pays for `c` (at a cost of 7.00 s): its epochs are equivalent in speed.",
        "It is inconclusive whether converting pays for `d` (at a cost of 20.0 s): these trials cannot tell that "
        "its epochs are faster; measure for longer.",
    ]


@pytest.mark.parametrize("seconds", [8, 12])
def test_a_verdict_from_first_epochs_alone_says_so(seconds):
    (sentence,) = sentences_of(IN_PLACE, side("a", around(seconds), 99))
    assert "`epochs: 2`" in sentence


def test_start_up_and_a_slow_first_epoch_count_once():
    fetching = side("streaming", [10] * 5, first=40)
    (row,) = rows_of(fetching, side("ffcv", [8] * 5, 99, first=8, startup=12))
    assert row["epochs"] == 41  # 99 + 12 - 32 is made up by 40 further epochs, at 2 s each
    (row,) = rows_of(fetching, side("pytorch", around(11), 5, first=11))
    assert row["verdict"] == "inconclusive" and "gains at the start" in row["note"]


def test_the_interval_covers_the_truth_and_equal_loaders_seldom_pay():
    luck, covered, false = random.Random(0), 0, 0

    def noisy(seconds):
        return [luck.gauss(seconds, 0.3) for _ in range(5)]

    for _ in range(200):
        (row,) = rows_of(side("webdataset", noisy(10)), side("a", noisy(8), 999))
        covered += row["epochs_low"] <= 500 <= row["epochs_high"]
        false += rows_of(side("webdataset", noisy(10)), side("a", noisy(10), 999))[0]["verdict"] == "pays"
    assert 182 <= covered <= 198 and false <= 5


def test_a_conversion_is_held_against_the_same_work():
    in_place = [side("webdataset", [10 * k] * 5, cache=cache) for k, cache in ((1, "warm"), (3, "cold"))]
    converted = [side("a", around(20), 99, cache=cache) for cache in ("warm", "cold")]
    warm, cold = rows_of(*in_place, *converted)
    assert (warm["cache"], warm["verdict"]) == ("warm", "never")
    assert (cold["cache"], cold["verdict"], cold["epochs"]) == ("cold", "pays", 10)


@pytest.mark.parametrize(
    ("sides", "why"),
    [
        ([side("a", around(8), 99)], "add the loader of their format"),
        ([IN_PLACE, side("a", [8, 8], 99)], "needs 3 valid trials"),
        ([IN_PLACE, side("a", around(8), 99, unchecked=["count"])], "remove `batches`"),
    ],
)
def test_there_is_no_number_without_the_trials_for_it(sides, why):
    (row,), (sentence,) = rows_of(*sides), sentences_of(*sides)
    assert row["epochs"] is None and why in sentence
