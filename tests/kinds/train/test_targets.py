"""What the tables make of runs that miss their target, and of crossed optimisations."""

from types import SimpleNamespace

import pytest

from benchlib.core.contracts import Metric
from benchlib.results.gates import gate_failure
from benchlib.results.measured import Measured
from benchlib.results.reading import with_derived
from benchlib.results.scaling import speedups
from benchlib.results.summary import summarise
from benchlib.spec.model import Comparison
from benchlib.store.records import Record

TIME = "seconds_to_quality"


def runs(times, **labels):
    """A negative time is a run that was stopped then, short of the target."""
    blank = dict.fromkeys(("trial", "round", "started", "finished", "benchlib"), "")
    blank |= dict.fromkeys(("attempt", "position", "seed", "duration_seconds"), 1)
    blank |= {"kind": "train", "settings": {"quality": 0.9}, "smoke": False}
    blank |= {"versions": {}, "identity": {}, "machine": {}}
    records = [
        Record(
            **blank,
            repeat=repeat,
            at_least={TIME: -time} if time < 0 else {},
            metrics={"reached_target": int(time > 0)} | ({TIME: time} if time > 0 else {}),
        )
        for repeat, time in enumerate(times, 1)
    ]
    return Measured(str(labels), labels, {}, records)


def compared(baseline, rival):
    sides = [runs(baseline, side="old"), runs(rival, side="new")]
    summary = summarise(sides, Metric(TIME, "lower"), Comparison("side", "old", 0.02))
    return {row.metric: row for row in summary.rows if row.configuration == sides[1].key}, summary


@pytest.mark.parametrize(
    ("times", "score"),
    [([10, 11, 12, 13, 20], 12), ([10, 11, 12, 13, -5], 12), ([10, 11, 12, -30, -30], None), ([10, 11], None)],
)
def test_the_mlperf_score(times, score):
    row = compared([10] * 5, times)[0]["mlperf_score_seconds"]
    assert (row.value and row.value.value) == score


def test_lucky_runs_do_not_make_a_configuration_look_fast():
    rows, summary = compared([10, 10.1, 9.9, 10, 10.2], [1, 1.1, 1, -3, -3])
    assert (rows[TIME].value, rows[TIME].ratio, rows[TIME].verdict) == (None, None, "inconclusive")
    assert "2 of 5 runs missed the target" in rows[TIME].notes[0]
    assert rows["reached_target"].value == pytest.approx((0.6, 0.1466, 0.9473), abs=1e-4)
    assert "missed the quality target" in gate_failure(summary, TIME, Comparison("side", "old", 0.02, ["slower"]))


def test_a_miss_can_prove_its_side_slower_and_nothing_else():
    quick, stopped_late, stopped_early = [10, 10.1, 9.9], [-30, -31, -30], [-3, -3.1, -3]
    assert compared(quick, stopped_late)[0][TIME].verdict == "slower"
    assert compared(stopped_late, quick)[0][TIME].verdict == "faster"
    assert compared(stopped_early, quick)[0][TIME].verdict == "inconclusive"
    assert compared(stopped_early, stopped_late)[0][TIME].verdict == "inconclusive"


def test_a_crash_among_finished_runs_is_a_miss():
    records = runs([1, 2, 3]).records
    records[2].status, records[2].metrics = "oom", {}
    assert Measured("", {}, {}, with_derived(records, None)).misses == 1


def test_a_model_below_the_target_is_no_baseline():
    sides = [runs([1, 1.1, 1], side="old"), runs([5, 5.1, 5], side="new")]
    sides[0].records[0].metrics["reached_target"] = 0
    rows = summarise(sides, Metric(TIME, "lower"), Comparison("side", "old", 0.02)).rows
    assert [(row.ratio, row.verdict) for row in rows if row.metric == TIME] == [(None, "baseline"), (None, None)]


def test_the_combined_speed_up_stands_beside_the_product():
    order = SimpleNamespace(headline=Metric(TIME, "lower"), comparison=None, tuning=None)

    def cell(a, b, seconds, noise):
        return runs([seconds * luck * each for luck, each in zip([1, 2, 3], noise, strict=True)], a=a, b=b)

    even, uneven = [1, 1, 1], [1 / 1.01, 1, 1.01]
    cells = [cell("off", "off", 12, even), cell("on", "off", 6, even), cell("off", "on", 4, even)]
    ((_, _, (row,)),) = speedups(order, [*cells, cell("on", "on", 3, uneven)], None)
    assert row["changes"] == "a=on, b=on"
    assert [float(row[name]) for name in ("measured", "product", "ratio")] == pytest.approx([4, 6, 2 / 3])
    assert float(row["measured_high"]) == pytest.approx(4 * 1.01 ** (4.3027 / 3**0.5), rel=1e-4)

    ((_, _, (row,)),) = speedups(order, [*cells, cell("on", "on", 3, [1, 1, -1])], None)
    assert (row.get("measured"), row["note"]) == (None, "a=on, b=on missed the target")
