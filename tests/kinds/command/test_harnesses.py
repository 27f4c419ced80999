"""The wall time of a benchmarking tool says nothing, so it is never judged."""

import json
import sys

import pytest
from repository import Repository

BENCH = "def test_sum(benchmark):\n    benchmark(sum, range(10))\n"


def check(project, line, status, more=""):
    project.write("bench/test_sum.py", BENCH)
    project.write("tests/test_plain.py", "def test_plain():\n    pass\n")
    command = json.dumps(["sh", "-c", line[1:]] if line.startswith("$") else line.split())
    project.write("spec.yaml", f"kind: command\ncommand: {command}\n{more}")
    return project.quick("check", "spec.yaml", status=status)


@pytest.mark.parametrize(
    "line",
    [
        "python -m timeit pass",
        "python -m pyperf timeit pass",
        "uv run asv continuous main HEAD",
        "pytest --benchmark-only",
        "$cd bench && A=1 pytest --codspeed",
        "$pytest bench >/dev/null",
    ],
)
def test_a_command_that_names_such_a_tool_is_pointed_to_suites(project, line):
    output = check(project, line, 2)
    assert "spec.yaml:2" in output and "`kind: suite`" in output


@pytest.mark.parametrize(
    "line", ["grep timeit asv run", "asv publish", "$pytest tests >/dev/null", "$pytest bench --benchmark-disable | wc"]
)
def test_other_uses_of_their_names_stand(project, line):
    check(project, line, 0)


def test_the_figure_that_it_prints_may_be_the_metric(project):
    check(project, "python -m timeit pass", 0, r"metric: {name: ns, pattern: '(\S+) nsec', better: lower}")


def test_a_script_that_hides_such_a_tool_is_invalid(project):
    project.write("bench.sh", f"{sys.executable} -m timeit -n 2 -r 1 'import time' 'time.sleep(0.1)'")
    project.write("spec.yaml", "kind: command\ncommand: [sh, bench.sh]\nrepeats: 1")
    project.run_warm(status=1)
    (failure,) = project.answer()["failures"]
    assert failure["status"] == "invalid" and "`kind: suite`" in failure["reason"]


def test_a_gate_or_a_race_on_one_does_not_start(tmp_path):
    project = Repository(tmp_path)
    project.commit("Start")
    project.quick("gate", "main", "--", "python", "-m", "timeit", "pass", status=2)
    project.quick("race", "python -m timeit 1", "python -m timeit 2 | cat", status=2)
