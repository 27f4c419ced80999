"""Suites for pytest-benchmark and pytest-codspeed."""

import json
import sys
from itertools import groupby

import pytest
from repository import Repository

SPEC = f"kind: suite\npython: {sys.executable}\nmin_seconds: 0.02\n"
GATE = "matrix: {revision: [main, working-tree]}\ncompare: {axis: revision, fail_if: slower}\n"
LIBRARY = """
    def work(size):
        return sum(range(size))

    def steady():
        return work(2000)

    def planted():
        return work(2000)

    def right():
        return 1
"""
SUITE = """
    import lib
    import pytest

    SIZE = 1000

    def test_steady(benchmark):
        assert benchmark(lib.steady)

    def test_planted(benchmark):
        assert benchmark(lib.planted)

    def test_right(benchmark):
        assert benchmark(lib.right) == 1

    def test_edited(benchmark):
        benchmark(lib.work, SIZE)

    def test_gone(benchmark):
        benchmark(lib.steady)

    @pytest.mark.parametrize("size", [10])
    def test_sizes(benchmark, size):
        benchmark(lib.work, size)
"""


def short(settings):
    return settings["benchmark"].partition("::test_")[2]


def test_a_gate_names_what_got_slower_failed_or_cannot_be_judged(tmp_path):
    project = Repository(tmp_path / "project")
    # With five rounds, one stall of a quarter of a second would leave even this slowdown open.
    spec = f"{SPEC}command: pytest bench/\nrepeats: 7\n{GATE}"
    project.commit("Start", {"src/lib.py": LIBRARY, "bench/test_lib.py": SUITE, "spec.yaml": spec})
    project.edit("src/lib.py", "planted():\n    return work(2000)", "planted():\n    return work(40_000)")
    project.edit("src/lib.py", "return 1", "return 2")
    project.edit("bench/test_lib.py", "SIZE = 1000", "SIZE = 50_000")
    project.edit("bench/test_lib.py", "test_gone", "test_new")
    project.edit("bench/test_lib.py", "[10]", "[10, 20]")
    project.edit("bench/test_lib.py", "benchmark(lib.planted)", "benchmark( lib.planted )  # only its layout changed")
    before = project.snapshot()

    (answer,) = project.call_json("run", "spec.yaml", status=1)["specs"]
    found = {short(pair["settings"]): pair for pair in answer["comparisons"]}
    assert (found["planted"]["verdict"], answer["gate"]) == ("slower", "tripped")
    assert 0.5 < found["steady"]["ratio"] < 2 and found["sizes[10]"]["verdict"]
    unlike = {name: (pair["unlike"], pair["verdict"]) for name, pair in found.items() if "unlike" in pair}
    expected = {"edited": "edited", "gone": "gone", "new": "new", "sizes[20]": "new"}
    assert unlike == {name: (word, None) for name, word in expected.items()}
    assert [(short(failure["settings"]), failure["status"]) for failure in answer["failures"]] == [("right", "invalid")]
    assert "assert 2 == 1" in (project.folder / answer["failures"][0]["log"]).read_text()
    assert "in turns" in {row["timing"] for row in project.table("trials") if short(row) == "planted"}
    assert project.snapshot() == before
    assert "test_planted" in project.report.read_text()
    assert project.plan()["to_run"] == 0


STYLES = """
    import os, pathlib, time
    import pytest

    def note(text):
        with open(os.environ["NOTES"], "a") as notes:
            print(text, os.getpid(), file=notes)

    def nap():
        time.sleep(0.01)

    @pytest.fixture(scope="session")
    def shared():
        note("session")
        time.sleep(0.2)

    def test_called(benchmark, shared):
        assert benchmark(lambda a, target: nap() or a + target, 1, target=2) == 3

    def test_decorated(benchmark, shared):
        @benchmark
        def result():
            return nap() or 7
        assert result == 7

    def test_setup(benchmark):
        def setup():
            time.sleep(0.15)
            return ([1],), {}
        benchmark.pedantic(lambda items: items.pop() and nap(), setup=setup, rounds=3)

    def test_counted(benchmark):
        calls = []
        benchmark.pedantic(nap, setup=lambda: calls.append(1), rounds=7)
        assert len(calls) == 7

    def test_once(benchmark):
        job = (nap() for _ in range(1))
        benchmark.pedantic(list, (job,))

    def test_mutating(benchmark):
        def drain(items):
            while items:
                items.pop(), nap()
        benchmark(drain, items := [1])
        assert not items

    @pytest.mark.benchmark(group="whole")
    def test_marked(shared):
        nap()

    def test_crash(benchmark):
        benchmark(os.abort)

    def test_hang(benchmark):
        benchmark(time.sleep, 100)

    class TestClass:
        def test_method(self, codspeed_benchmark):
            codspeed_benchmark(nap)

    @pytest.mark.skip(reason="not today")
    def test_skipped(benchmark): ...

    def test_deselected(benchmark): ...

    def test_plain():
        note("plain")
"""
CONFIGURATION = """
    [pytest]
    addopts = --strict-markers -n 2 --cov lib --benchmark-disable --benchmark-sort name --junitxml=out.xml
    required_plugins = pytest-benchmark
"""
CONFTEST = """
    def pytest_benchmark_update_json(config, benchmarks, output_json): ...

    def pytest_configure(config):
        assert not config.getoption("benchmark_disable")
"""


def test_every_style_is_timed_without_what_lies_around_it(project, tmp_path):
    project.write("test_styles.py", STYLES)
    project.write("pytest.ini", CONFIGURATION)
    project.write("conftest.py", CONFTEST)
    # An installed pytest-benchmark must not be loaded.
    project.write("site/theirs-1.dist-info/METADATA", "Name: theirs\nVersion: 1\n")
    project.write("site/theirs-1.dist-info/entry_points.txt", "[pytest11]\nbenchmark = missing\ncodspeed = missing\n")
    variables = json.dumps({"NOTES": str(notes := tmp_path / "notes"), "PYTHONPATH": "site"})
    command = "command: python -m pytest -k 'not deselected'\n"
    project.write("spec.yaml", f"{SPEC}{command}repeats: 1\ntimeout: 4\nenv: {variables}")
    before = {path.name for path in project.folder.iterdir()}

    project.run_warm(status=1)
    rows = {row["benchmark"].rpartition("test_")[2]: row for row in project.table("trials")}
    lost = {name: rows.pop(name)["status"] for name in ("crash", "hang", "skipped")}
    assert lost == {"crash": "error", "hang": "timeout", "skipped": "unsupported"}
    assert set(rows) == {"called", "decorated", "setup", "counted", "once", "mutating", "marked", "method"}
    assert {name: row for name, row in rows.items() if not 0.01 <= float(row["seconds_per_call"]) < 0.1} == {}
    assert notes.read_text().split()[::2] == ["session"]
    made = {path.name for path in project.folder.iterdir()} - before
    assert made <= {"results", "reports", "__pycache__", ".snakemake"}


LAZY = """
    async def fetch(): ...

    def rows():
        yield 1

    def test_wrapped(benchmark):
        benchmark(lambda: fetch())

    def test_pedantic(benchmark):
        benchmark.pedantic(lambda: fetch())

    def test_generator(benchmark):
        benchmark(rows)

    def test_map(benchmark):
        benchmark(map, str, range(1000))

    def test_future(benchmark):
        from concurrent.futures import Future
        benchmark(lambda: [Future()])

    def test_used_up(benchmark):
        benchmark(lambda: list(rows()))
"""


def test_a_call_that_returns_work_that_has_not_run_gets_no_time(project):
    project.write("test_lazy.py", LAZY)
    project.write("spec.yaml", f"{SPEC}command: [pytest]\nrepeats: 1")
    project.run_warm()
    statuses = {short(row): row["status"] for row in project.table("trials")}
    lazy = ["wrapped", "pedantic", "generator", "map", "future"]
    assert statuses == dict.fromkeys(lazy, "unsupported") | {"used_up": "ok"}


STAMPED = """
    import os, time

    stamps = []

    def work():
        stamps.append(time.monotonic())
        end = time.thread_time() + 0.004
        while time.thread_time() < end:
            pass

    def test_stamped(benchmark):
        benchmark(work)
        with open(os.environ["NOTES"], "a") as notes:
            notes.writelines(f"{stamp} {os.getpid()}\\n" for stamp in stamps)
"""


def test_the_sides_alternate_often_even_where_a_round_holds_few_calls(project, tmp_path):
    notes = tmp_path / "notes"
    project.write("test_stamped.py", STAMPED)
    sides = f"env: {{NOTES: {notes}, SIDE: '{{side}}'}}\nmatrix: {{side: [a, b]}}\ncompare: {{axis: side}}"
    project.write("spec.yaml", f"{SPEC.replace('0.02', '0.1')}command: [pytest]\nrepeats: 1\n{sides}")
    project.run_warm()
    calls = sorted((float(stamp), pid) for stamp, pid in map(str.split, notes.read_text().splitlines()))
    # Turns of one or two calls make about 24 stretches, and turns of 20 ms would make 12.
    assert len(list(groupby(pid for _, pid in calls))) > 17


@pytest.mark.parametrize(
    ("source", "more", "cause"),
    [
        ("import missing", "", "missing"),
        ("def test_plain(): ...", "", "no benchmark"),
        ("def test_one(benchmark): ...", "benchmark: test_it.py::test_on", "test_it.py::test_one"),
    ],
)
def test_a_suite_with_nothing_to_run_fails(project, source, more, cause):
    project.write("test_it.py", source)
    project.write("spec.yaml", f"{SPEC}command: [pytest]\nrepeats: 1\n{more}")
    project.run_warm(status=1)
    (failure,) = project.answer()["failures"]
    assert failure["status"] == "error" and cause in failure["reason"]


@pytest.mark.parametrize("command", ["make bench", "pytest -k 'open", "asv run HEAD~3..HEAD", "asv run --bench ("])
def test_a_command_that_names_no_suite_is_refused(project, command):
    project.write("spec.yaml", f"kind: suite\ncommand: {command}")
    assert "spec.yaml:2:" in project.quick("check", "spec.yaml", status=2)
