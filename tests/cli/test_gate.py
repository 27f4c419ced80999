"""`benchlib gate`: a gate with no spec."""

import os
import shlex
import sys

import pytest
import yaml
from repository import PRINT_COST, Repository

from benchlib.components.command_line import tool_of
from benchlib.core.contracts import Refusal
from benchlib.core.settings import fill
from benchlib.spec.gate import gate_spec

BY_COST = ["--set", "metric={name: cost, better: lower}", "--set", "repeats=3"]


@pytest.fixture
def branch(tmp_path, monkeypatch):
    """Since it left main, main has become ten times as fast."""
    project = Repository(tmp_path / "project")
    project.commit("Start", {"bench.sh": PRINT_COST % "built.txt", "cost.txt": "100", ".gitignore": "built.txt"})
    project.git("branch", "change")
    project.commit("Speed up", {"cost.txt": "10"})
    project.git("switch", "change")
    monkeypatch.chdir(project.folder)
    return project


def test_a_gate_builds_both_sides_and_judges_the_working_tree_by_its_fork_point(branch):
    branch.write("cost.txt", "200")
    before = branch.snapshot()
    words = ["gate", "main", "--build", "cat cost.txt > built.txt", *BY_COST, "--", "sh", "bench.sh", "--json", "{x}"]
    assert "gate.md" in branch.call(*words, status=1)
    (comparison,) = branch.answer("gate")["comparisons"]
    assert (comparison["verdict"], comparison["ratio"]) == ("slower", pytest.approx(2))
    assert "**The gate tripped" in (branch.folder / "reports/gate.md").read_text()
    assert branch.snapshot() == before

    branch.write("cost.txt", "100\n")
    branch.call_warm("gate", "--save", "kept.yaml", *words[1:])
    assert "**The gate passed" in (branch.folder / "reports/kept.md").read_text()
    assert yaml.safe_load((branch.folder / "kept.yaml").read_text())["matrix"] == {
        "revision": ["main...HEAD", "working-tree"]
    }
    assert branch.plan("kept.yaml")["to_run"] == 0


def test_an_undecided_gate_prints_the_command_that_carries_on(branch, tmp_path):
    bench = f"""
        calls={tmp_path}/calls-$(cat cost.txt); echo >> $calls
        printf '{{"cost": %s}}\\n' $((($(wc -l < $calls) + $(cat cost.txt)) % 2 + 1))
    """
    branch.commit("Noisy", {"bench.sh": bench})
    branch.write("cost.txt", "101")
    branch.call_warm("gate", "HEAD", *BY_COST, "--", "sh", "bench.sh", "--fresh", status=3)
    words = shlex.split(branch.answer("gate")["carry_on"])
    assert words[:3] == ["benchlib", "gate", "--more"]
    assert words[4:] == ["HEAD", *BY_COST, "--", "sh", "bench.sh", "--fresh"]


@pytest.mark.parametrize(
    ("words", "named"),
    [
        (["main"], "needs a command"),
        (["mian", "--", "true"], "`mian`"),
        (["main", "HEAD", "--", "true"], "`HEAD`"),
        (["working-tree", "--", "true"], "branch or commit"),
        (["main", "--", "./solver"], "--build"),
        (["main", "--build", "make 'x", "--", "true"], "open quote"),
    ],
)
def test_a_mistake_is_refused_before_anything_is_written(branch, words, named):
    assert named in branch.quick("gate", *words, status=2)
    assert not (branch.folder / "results").exists()


def test_a_page_of_the_user_s_is_not_replaced(branch):
    page = branch.write("reports/gate.md", "Mine.")
    branch.quick("gate", "main", "--", "true", status=2)
    assert page.read_text() == "Mine."


@pytest.mark.parametrize(
    ("line", "tool"),
    [
        (".venv/bin/pytest bench/", "pytest"),
        ("python3.12 -X dev -W error -u -m pytest -m slow", "pytest"),
        ("python -mtimeit pass", "timeit"),
        ("python bench.py -m pytest", "python"),
        ("python -c pass -m pytest", "python"),
    ],
)
def test_the_tool_is_the_program_or_the_module_that_python_runs(line, tool):
    assert tool_of(line.split()) == tool


def test_the_command_means_what_it_would_in_a_shell(branch):
    for words in (["A=b c", "pytest", "-k", "x or y"], ["env", "A=b c", "pytest", "-k", "x or y"]):
        for given in (words, [shlex.join(words).replace("'A=b c'", "A='b c'")]):
            spec = gate_spec("main", given, None)
            assert (spec["kind"], spec["env"]) == ("suite", {"A": "b c"})
    assert gate_spec("main", ["pytest"], None, is_whole=True)["kind"] == "command"
    assert gate_spec("main", ["sort a | wc"], "make -j2 all")["command"][:2] == ["bash", "-c"]
    words = ["echo", "{seed}", "{{seed}}", "${HOME}", '{"a": 1}']
    assert [fill(word, {"seed": 0}) for word in gate_spec("main", words, None)["command"]] == words


def test_a_manager_s_run_gives_way_to_its_interpreter(branch, monkeypatch):
    script = f'#!/bin/sh\n[ "$UV_NO_SYNC $1 $2 $3" = "1 run --group bench" ] && shift 4 && exec {sys.executable} "$@"'
    branch.write("bin/uv", script).chmod(0o755)
    monkeypatch.setenv("PATH", f"{branch.folder}/bin:{os.environ['PATH']}")
    spec = gate_spec("main", ["uv", "run", "--group", "bench", "pytest", "bench/"], None)
    assert (spec["kind"], spec["python"]) == ("suite", sys.executable) and "uv" not in spec["command"]
    with pytest.raises(Refusal, match="uv sync"):
        gate_spec("main", ["uv", "run", "pytest"], None)


@pytest.mark.slow
def test_pytest_s_benchmarks_are_judged_one_by_one_and_tests_without_any_pass_no_gate(branch):
    bench = "import lib\ndef test_work(benchmark):\n    benchmark(lib.work)\n"
    work = "import time\ndef work():\n    time.sleep(%s)\n"
    branch.commit("Add", {"test_bench.py": bench, "test_plain.py": "def test_a(): ...", "lib.py": work % 0.001})
    branch.write("lib.py", work % 0.05)
    pytest_ = ["--", sys.executable, "-m", "pytest"]
    branch.call_warm("gate", "HEAD", "--set", "repeats=3", *pytest_, "test_bench.py", status=1)
    (comparison,) = branch.answer("gate")["comparisons"]
    assert (comparison["settings"]["benchmark"], comparison["verdict"]) == ("test_bench.py::test_work", "slower")
    assert "--whole" in branch.call_warm("gate", "HEAD", *pytest_, "test_plain.py", status=1)
