"""Coroutines, functions that change their inputs, and races over sizes."""

import time
from functools import cache

import msgspec
import pytest
from compute_trial import measure

import benchlib
from benchlib.core.fingerprints import FRESH, INPUTS, RETURNED, Returned, case_difference


@cache
def trial(function, make_inputs="numbers", **settings):
    named = {"function": f"planted_calls.py:{function}", "make_inputs": f"planted_calls.py:{make_inputs}"}
    return measure("function", **named, **{"min_seconds": 0.02} | settings)


@pytest.mark.parametrize(
    ("function", "make_inputs"),
    [
        ("in_one_loop", "numbers_in_the_loop"),
        *((name, "numbers") for name in ("gathers", "starts_a_task", "forwards", "runs_its_own_loop")),
    ],
)
def test_what_must_be_awaited_is_awaited_in_one_loop(function, make_inputs):
    outcome = trial(function, make_inputs)
    assert outcome.status == "ok" and "new inputs" in outcome.checks, outcome.reason
    assert min(outcome.metrics["seconds_per_call"], outcome.metrics["first_call_seconds"]) >= 0.002


@pytest.mark.parametrize(
    ("function", "make_inputs", "fault"),
    [
        ("remembers", "numbers", "remembers its inputs"),
        ("forgets_its_task", "numbers", "starts a task"),
        ("streams", "numbers", "async for"),
        ("sorts_from_memory", "numbers", "remembers its inputs"),
        ("sorts_later", "numbers", "not in its first call"),
        ("sorts_once", "shared", "hands out the same"),
        ("sorts_within", "shared_within", "hands out the same"),
    ],
)
def test_work_that_is_not_done_in_every_call_is_invalid(function, make_inputs, fault):
    outcome = trial(function, make_inputs)
    assert outcome.status == "invalid" and fault in outcome.reason, outcome.reason


def test_a_task_that_outlives_its_call_is_noted():
    assert any("left tasks running" in caveat for caveat in trial("leaves_its_task").caveats)


@pytest.mark.parametrize(
    ("function", "make_inputs"), [("sorts_once", "unseeded"), ("sorts_once_later", "numbers"), ("pushes", "stack")]
)
def test_no_call_meets_inputs_that_another_has_changed(function, make_inputs):
    outcome = trial(function, make_inputs)
    assert outcome.status == "ok" and "fresh inputs" in outcome.checks, outcome.reason


def test_fresh_inputs_are_made_off_the_clock():
    assert trial("sorts_once", "slow_numbers").metrics["seconds_per_call"] < 0.01


def cases(variant, make_inputs):
    outcome = trial("RIVALS", make_inputs, variant=variant, min_seconds=0)
    assert outcome.status == "ok", outcome.reason
    returned = msgspec.convert(outcome.series[RETURNED], Returned)
    assert returned.is_steady
    return returned.cases


@pytest.mark.parametrize(
    ("one", "other", "make_inputs", "is_equal"),
    [
        *(("in place", other, "numbers", True) for other in ("copy", "both", "awaited")),
        ("in place", "copy", "presorted", True),
        ("heap", "heap too", "numbers", True),
        *(("in place", other, "numbers", False) for other in ("nothing", "backwards")),
        ("copy", "clobbers", "numbers", False),
        *(("heap", other, "numbers", False) for other in ("sorted rest", "least")),
    ],
)
def test_what_a_function_leaves_in_its_inputs_is_compared(one, other, make_inputs, is_equal):
    for pair in zip(cases(one, make_inputs), cases(other, make_inputs), strict=True):
        assert pair[0].inputs == pair[1].inputs
        assert (not case_difference(*pair), not case_difference(*pair[::-1])) == (is_equal, is_equal)


@pytest.mark.parametrize("turns", [True, pytest.param(False, marks=pytest.mark.slow)])
def test_a_race_compares_a_coroutine_and_a_sort_in_place_and_gives_all_fresh_inputs(project, monkeypatch, turns):
    monkeypatch.chdir(project.folder)

    async def awaited(values):
        return sorted(values)

    rivals = {"in place": list.sort, "awaited": awaited, "nothing": lambda values: None}
    results = benchlib.race(rivals, ([3, 1, 2],), repeats=1 if turns else 3, min_seconds=0.01, turns=turns)
    statuses = set(zip(results.trials["variant"], results.trials["status"], strict=True))
    assert statuses == {("in place", "ok"), ("awaited", "ok"), ("nothing", "invalid")}
    assert {record["observed"][INPUTS] for record in project.records().values()} == {FRESH}


def test_a_race_over_sizes_says_where_the_winner_changes(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    rivals = {
        "small": lambda n: (n > 5 and time.sleep(0.03)) or n,
        "large": lambda n: (n < 5 and time.sleep(0.03)) or n,
    }
    results = benchlib.race(rivals, make_inputs=lambda n: n, sizes=[10, 2], repeats=5, min_seconds=0)
    assert "from `small` to `large` between size=2 and size=10" in results.answer


@pytest.mark.parametrize(
    ("options", "named"),
    [
        ({"sizes": [1]}, "make_inputs=lambda size"),
        ({"sizes": 5, "make_inputs": abs}, "sizes=["),
        ({"sizes": [1], "make_inputs": lambda: 1}, "does not take the size"),
        ({"sizes": [1], "make_inputs": abs, "matrix": {"size": [2]}}, "other axes"),
    ],
)
def test_faulty_sizes_are_a_plain_error(project, monkeypatch, options, named):
    monkeypatch.chdir(project.folder)
    with pytest.raises(benchlib.Error) as caught:
        benchlib.race({"a": abs, "b": round}, **options)
    assert named in str(caught.value)
