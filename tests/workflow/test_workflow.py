"""Snakemake's side: isolation and order."""

import os
from itertools import pairwise

import pytest

SLEEPS = """
    kind: command
    command: [sh, -c, 'echo "begin $$" >> events; sleep 0.05; echo "end $$" >> events', "{method}", "{size}"]
    matrix: {method: [a, b, c], size: [1, 2]}
    repeats: 3
    compare: {axis: method}
"""


@pytest.mark.parametrize("cores", ["all", "8"])
def test_no_two_trials_overlap(project, cores):
    project.write("specs/first.yaml", SLEEPS)
    project.write("specs/second.yaml", SLEEPS.replace("[1, 2]", "[3]"))
    project.snakemake("--cores", cores)
    trials = sorted(project.table("trials", "first") + project.table("trials", "second"), key=lambda t: t["started"])
    assert len(trials) == 27
    assert all(earlier["finished"] <= later["started"] for earlier, later in pairwise(trials))
    events = [line.split() for line in (project.folder / "specs/events").read_text().splitlines()]
    assert [["end", pid] for _, pid in events[::2]] == events[1::2]

    rounds = [trials[start : start + 3] for start in range(0, 27, 3)]
    assert all(sorted(trial["method"] for trial in each) == ["a", "b", "c"] for each in rounds)
    assert ["".join(trial["repeat"] for trial in each) for each in rounds] == [n * 3 for n in "111222333"]
    assert len({"".join(trial["method"] for trial in each) for each in rounds}) > 2
    first, second, third = ([trial["configuration"] for trial in trials[start : start + 9]] for start in (0, 9, 18))
    assert second == first[::-1] != third  # no group always goes first, either


def test_a_dry_run_and_a_plan_write_no_results(project):
    project.write("specs/first.yaml", SLEEPS)
    assert project.plan("specs")["to_run"] == 18
    assert "localrule round" in project.snakemake("--cores", "all", "--dry-run").replace("\nrule", "\nlocalrule")
    assert not (project.folder / "results").exists()


def test_planning_imports_no_library_under_test(project):
    project.write("mine.py", "import torch\nraise SystemExit('imported')")
    project.write("spec.yaml", "kind: loader\ndataset: digits\nmatrix: {loader: [pytorch, webdataset, mine.py:make]}")
    imported = project.call("plan", "spec.yaml", env=os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    modules = {line.rpartition("|")[2].strip() for line in imported.splitlines()}
    assert "benchlib.plan.planner" in modules
    assert not modules & {"torch", "webdataset", "sklearn", "numpy", "PIL"}


def test_odd_names_and_another_results_folder(project):
    project.write("it's $HOME; a spec.yaml", "kind: command\ncommand: ['true']\nrepeats: 1")
    project.run("it's $HOME; a spec.yaml", "-d", "out put", "--", "--cores", "1")
    assert (project.folder / "out put/results/it's $HOME; a spec/summary.csv").exists()
    assert "Provided cores: 1" in (project.folder / "out put/results/snakemake.log").read_text()
