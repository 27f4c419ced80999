"""Rounds go on until each verdict is settled. The programs log their calls, and print a cost that follows from them."""

import json
import math
import shlex
from collections import Counter

import pytest

from benchlib.core.settling import SLOWING

# Its noise alternates between rounds, so every mean over an even number of them is exact.
COST = """
n=$(grep -c "^$1$" "$CALLS"); echo "$1" >>"$CALLS"
case $1 in
  base|same) cost=1000;;
  double) cost=$((2000 + 10 * (n % 2)));;
  close) cost=$((1030 + 40 * (n % 2)));;
  edge) cost=$((1000 + 40 * (n % 2)));;
  quick) cost=$((500 + n % 2));;
  quicker) cost=$((465 + 20 * (n % 2)));;
  flaky) [ "$n" = 6 ] && exit 1; cost=$((1000 + 40 * (n % 2)));;
esac
[ -n "$SLOWS" ] && [ "$n" -ge 5 ] && cost=$((3 * cost))
echo "{\\"cost\\": $cost}"
"""


@pytest.fixture
def calls(project, tmp_path, monkeypatch):
    project.write("cost.sh", COST)
    (log := tmp_path / "calls").touch()
    monkeypatch.setenv("CALLS", str(log))
    return lambda: Counter(log.read_text().split())


def write(project, rivals, compare="", more=""):
    project.write(
        "spec.yaml",
        'kind: command\ncommand: [sh, cost.sh, "{who}"]\nmetric: {name: cost, better: lower}\n'
        f"matrix: {{who: [{rivals}]}}\ncompare: {{axis: who{compare}}}\n{more}",
    )


def outcome(project):
    return {who: (row["verdict"], int(row["n"])) for who, row in project.headline("cost", "who").items()}


def carry_on(project, spec="spec"):
    return json.loads((project.folder / f"results/.state/tables/{spec}.json").read_text())["carry_on"]


def test_settled_rivals_leave_and_a_finished_spec_measures_nothing(project, calls):
    write(project, "base, double, same, close", ", fail_if: faster")
    output = project.run()
    found = outcome(project)
    assert (found["double"][0], found["same"][0], found["close"][0]) == ("slower", "equivalent", "slower")
    assert found["double"][1] < 8 and 10 <= found["same"][1] < 13 and 8 < found["close"][1] < 20
    assert found["base"][1] == max(rounds for _, rounds in found.values())
    assert calls() == {who: rounds for who, (_, rounds) in found.items()}
    row = project.headline("cost", "who")["close"]
    assert 1.02 < float(row["ratio_low"]) < 1.05 < float(row["ratio_high"]) and not row["note"]
    assert "so far" in output and not carry_on(project)

    before = calls()
    assert project.plan()["to_run"] == 0
    project.run_warm()
    assert calls() == before and outcome(project) == found
    project.call_warm("clean", "--trials", "spec.yaml")
    assert not project.records()


def test_a_settled_rival_stays_while_it_may_be_the_leader(project, calls):
    write(project, "base, quick, quicker")
    project.run_warm()
    found = outcome(project)
    assert found["base"][1] == 5 and found["quick"] == found["quicker"] and found["quick"][1] > 6
    (contest,) = json.loads((project.folder / "results/.state/tables/spec.json").read_text())["choices"]
    assert [other["standing"] for other in contest["others"]] == ["slower", "slower"]


def test_the_printed_command_carries_on_and_a_fresh_run_drops_all_earlier_rounds(project, calls):
    write(project, "base, edge", ", max_seconds: 2")
    output = project.run_warm()
    verdict, rounds = outcome(project)["edge"]
    assert verdict == "inconclusive" and carry_on(project) in output
    kept = project.records()

    words = shlex.split(carry_on(project))
    words[words.index("--more") + 1] = "1"
    project.call_warm(*words[1:])
    longer = outcome(project)["edge"][1]
    assert longer > rounds and calls()["edge"] == longer and kept.items() <= project.records().items()
    assert project.plan()["to_run"] == 0
    project.run_warm()
    assert outcome(project)["edge"][1] == longer

    project.run_warm("spec.yaml", "--fresh", "--set", "compare.max_seconds=0.001")
    project.run_warm("spec.yaml", "--set", "compare.max_seconds=0.001")
    assert outcome(project)["edge"][1] == 5 and calls()["edge"] == longer + 5


@pytest.mark.parametrize(
    ("compare", "more", "rounds"), [("", "repeats: 6", 6), (", max_seconds: 0.001", "", 5)], ids=["repeats", "costly"]
)
def test_a_fixed_number_of_rounds_has_students_interval(project, calls, compare, more, rounds):
    from scipy import stats

    write(project, "base, edge", compare, more)
    project.run_warm()
    assert outcome(project)["edge"] == ("inconclusive", rounds)
    logs = [math.log(1 + 0.04 * (turn % 2)) for turn in range(rounds)]
    high = stats.ttest_1samp(logs, 0).confidence_interval().high
    assert float(project.headline("cost", "who")["edge"]["ratio_high"]) == pytest.approx(math.exp(high))


def test_a_failure_in_a_later_round_ends_its_rounds_and_is_retried(project, calls):
    write(project, "base, flaky", ", max_seconds: 600")
    project.run_warm(status=1)
    assert calls()["flaky"] == 7
    assert project.plan()["to_run"] == 1


def test_a_race_keeps_its_rounds_only_when_it_carries_on(project, calls):
    race = ["race", "sh cost.sh base", "sh cost.sh edge", "--set", "metric={name: cost, better: lower}"]
    project.call_warm(*race, "--set", "compare.max_seconds=2")
    first, words = calls()["edge"], shlex.split(carry_on(project, "race"))
    words[words.index("--more") + 1] = "1"
    project.call_warm(*words[1:])
    assert len(project.table("trials", "race")) == calls().total() > 2 * first
    project.call_warm(*race, "--set", "compare.max_seconds=0.001")
    assert len(project.table("trials", "race")) == 10 and not project.report.exists()
    project.call_warm("report")
    assert "cost.sh edge" in project.report.read_text()


@pytest.mark.slow
def test_rounds_are_short_only_where_no_rival_starts_slowly(project):
    project.write(
        "work.py",
        """
        from itertools import count
        calls = count()
        def plain(): return sum(range(4000)) > 0
        def heavy(): return sum(range(40_000)) > 0
        def warming(): return sum(range(400_000 if next(calls) < 40 else 400)) > 0
        """,
    )
    for rival, verdict, shortest in (("heavy", "slower", 0.08), ("warming", "faster", 0.4)):
        rivals = f"matrix: {{function: [work.py:plain, work.py:{rival}]}}"
        project.write("spec.yaml", f"kind: function\nmin_seconds: 0.08\n{rivals}\ncompare: {{axis: function}}")
        before = project.records()
        project.run_warm()
        lengths = [
            record["settings"]["min_seconds"] for name, record in project.records().items() if name not in before
        ]
        assert (min(lengths), max(lengths)) == (shortest, 0.4)
        assert project.headline("seconds_per_call", "function")[f"work.py:{rival}"]["verdict"] == verdict


def test_a_gate_that_more_rounds_tripped_stays_tripped(project, calls):
    write(project, "base, close", ", fail_if: slower, rule_out: 0.2", "repeats: 3")
    project.run_warm()
    project.run_warm("spec.yaml", "--more", "60", status=1)
    before = calls()
    project.run_warm(status=1)
    assert calls() == before and outcome(project)["close"] == ("slower", before["close"])
    project.run_warm("spec.yaml", "--fresh")
    assert outcome(project)["close"] == ("inconclusive", 3)


def test_an_interrupted_fresh_run_is_not_filled_up_with_the_old_rounds(project, calls):
    write(project, "base, double")
    project.run_warm()
    old = project.records()
    project.run_warm("spec.yaml", "--fresh")
    for name, record in project.records().items():
        if name not in old and record["repeat"] > 2:
            (project.folder / "results/trials" / name).unlink()
    assert project.plan()["to_run"] == 6


def test_more_time_leaves_a_tripped_gate_as_it_is(project, calls):
    write(project, "base, close", ", fail_if: slower", "repeats: 6")
    project.run_warm(status=1)
    before = project.table("summary")
    project.run_warm("spec.yaml", "--more", "0.01", status=1)
    assert project.table("summary") == before and calls()["close"] == 6


def test_a_rival_that_left_before_the_machine_slowed_does_not_look_the_best(project, calls):
    write(project, "base, double, same", more="env: {SLOWS: 'yes'}")
    output = project.run_warm()
    rows = project.headline("cost", "who")
    assert (rows["double"]["n"], rows["double"]["verdict"]) == ("5", "slower") and "scaled" in rows["double"]["note"]
    assert float(rows["double"]["value"]) / float(rows["base"]["value"]) == pytest.approx(
        float(rows["double"]["ratio"])
    )
    assert "scaled by the later drift" in output


@pytest.mark.parametrize(("slowing", "verdict"), [(1, "slower"), (2, "inconclusive")])
def test_one_trial_that_kept_slowing_is_outvoted_by_more_rounds_and_two_are_not(project, calls, slowing, verdict):
    write(project, "base, double")
    project.run_warm("spec.yaml")
    assert (before := outcome(project)["double"][1]) < 8
    records = {path: json.loads(path.read_text()) for path in project.folder.glob("results/trials/*.json")}
    for path in [path for path, record in records.items() if record["settings"]["who"] == "double"][:slowing]:
        path.write_text(json.dumps(records[path] | {"caveats": [SLOWING]}))
    # Records never change, so it takes another setting to make the tables again.
    project.run_warm("spec.yaml", "--set", "compare.tolerance=0.03")
    row = project.headline("cost", "who")["double"]
    assert row["verdict"] == verdict and (SLOWING in row["note"]) == (slowing == 2)
    assert int(row["n"]) >= 8 if slowing == 1 else int(row["n"]) == before
