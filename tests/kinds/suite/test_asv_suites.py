"""Suites for asv, and what only many benchmarks show. Tracked numbers give verdicts that no timing can change."""

import venv

import pytest
from repository import Repository

from benchlib.report.findings import Findings
from benchlib.report.tables import table_file
from benchlib.store.paths import Store

CONFIGURATION = '{\n  // "benchmark_dir": "elsewhere",\n  "benchmark_dir": "timings", "url": "https://a.example"\n}'
GATE = "matrix: {revision: [main, working-tree]}\ncompare: {axis: revision, fail_if: slower}\n"
SUITE = """
    import os, time

    class Naps:
        params = [[0.01, 0.02], ["a", "skip"]]

        def setup_cache(self):
            with open(os.environ["NOTES"], "a") as notes:
                print("cache", file=notes)
            _ = b"x" * 300_000_000
            return {"factor": 2}

        def setup(self, cache, seconds, word):
            if word == "skip":
                raise NotImplementedError
            assert not getattr(self, "is_open", False)
            self.naps, self.is_open = [seconds * cache["factor"]], True

        def teardown(self, *_):
            self.is_open = False

        def time_nap(self, *_):
            time.sleep(self.naps.pop())

        def peakmem_nothing(self, *_): ...

    def peakmem_big():
        return b"x" * 200_000_000

    def peakmem_small(): ...

    def track_answer():
        return 42

    async def peakmem_awaited(): ...

    def time_lazy():
        return map(str, range(1000))

    def time_unwanted(): ...
"""


def test_an_asv_suite_runs_in_an_environment_that_has_nothing_installed(project, tmp_path):
    venv.create(tmp_path / "env")
    project.write("asv.conf.json", CONFIGURATION)
    project.write("timings/__init__.py", "")
    project.write("timings/all.py", SUITE)
    spec = f"kind: suite\ncommand: asv run -b Naps --bench 'peakmem|track|lazy'\npython: {tmp_path}/env/bin/python\n"
    project.write(
        "spec.yaml", spec + f"repeats: 1\nmin_seconds: 0.02\nenv: {{NOTES: {tmp_path}/notes, PYTHONPATH: ''}}"
    )
    project.run_warm()
    rows = {row["benchmark"].removeprefix("all."): row for row in project.table("trials")}
    values = {name: float(row["value"]) for name, row in rows.items() if row["status"] == "ok"}
    assert {row["status"] for name, row in rows.items() if "skip" in name} == {"unsupported"}
    assert rows["peakmem_awaited"]["status"] == rows["time_lazy"]["status"] == "unsupported"
    assert (len(rows), len(values), values["track_answer"]) == (13, 7, 42)
    assert values["Naps.time_nap(0.01, 'a')"] >= 0.02 and values["Naps.time_nap(0.02, 'a')"] >= 0.04
    assert values["peakmem_big"] - values["peakmem_small"] == pytest.approx(200e6, rel=0.05)
    assert values["Naps.peakmem_nothing(0.01, 'a')"] < 100e6
    assert (tmp_path / "notes").read_text() == "cache\n"


def tracked(tmp_path, count, spec):
    """Each benchmark tracks one of the library's costs."""
    project = Repository(tmp_path / "project")
    suite = f"import lib\n\ndef track_cost(number):\n    return lib.cost(number)\n\ntrack_cost.params = range({count})"
    files = {"asv.conf.json": CONFIGURATION, "timings/__init__.py": "", "timings/costs.py": suite}
    project.commit("Start", files | {"lib.py": "def cost(number):\n    return 100\n"})
    project.commit("Add a spec", {"spec.yaml": f"kind: suite\ncommand: asv\n{spec}"})
    return project


@pytest.mark.slow
def test_settled_benchmarks_leave_while_a_doubtful_one_goes_on(tmp_path):
    project = tracked(tmp_path, 5, GATE)
    # The rounds' seeds are fixed. The second is too noisy to prove equivalent, and the fourth is 5% worse.
    noisy = "[100, 100 + 2 * (noise := random.choice([-1, 1])), 100, 105 + 2 * noise, 100][number]"
    project.write("lib.py", f"import random\ndef cost(number):\n    return {noisy}\n")
    project.run_warm(status=1)
    assert project.verdicts() == ["equivalent", "inconclusive", "equivalent", "slower", "equivalent"]
    rounds = {name: int(row["n"]) for name, row in project.headline("value", "benchmark").items()}
    assert rounds.pop("costs.track_cost(3)") > 10 and set(rounds.values()) == {10}


@pytest.mark.slow
def test_a_tripped_gate_does_not_wait_for_a_noisy_benchmark(tmp_path):
    project = tracked(tmp_path, 2, GATE)
    project.write("lib.py", "import random\ndef cost(number):\n    return [150, random.choice([50, 200])][number]\n")
    project.run_warm(status=1)
    assert project.verdicts() == ["slower", "inconclusive"]
    assert 15 <= int(project.headline("value", "benchmark")["costs.track_cost(1)"]["n"]) <= 22


@pytest.mark.slow
def test_the_markdown_of_500_benchmarks_leads_with_the_one_that_changed(tmp_path):
    project = tracked(tmp_path, 500, f"repeats: 3\n{GATE}")
    project.write("lib.py", "def cost(number):\n    return 150 if number == 321 else 100\n")
    printed = project.run_warm(status=1)
    _, page = table_file(Findings(Store(project.folder), "spec"), "markdown")
    shown = page.partition("<details>")[0]
    for text in (printed, shown):
        assert "track_cost(321)" in text and "499" in text and "track_cost(320)" not in text
    assert len(page) < 65_536 and len(printed.splitlines()) < 40


def test_each_checkout_is_built_and_comes_before_an_installed_copy(tmp_path):
    venv.create(environment := tmp_path / "env")
    (next(environment.glob("lib/*/site-packages")) / "lib.py").write_text("def cost(number):\n    return 1\n")
    spec = f"python: {environment}/bin/python\nbuild: [cp, cost.txt, built.py]\nrepeats: 3\n{GATE}"
    project = tracked(tmp_path, 1, spec)
    project.commit("Build it", {"cost.txt": "COST = 100", "lib.py": "import built\ncost = lambda _: built.COST"})
    project.write("cost.txt", "COST = 300")
    project.run_warm(status=1)
    assert [pair["ratio"] for pair in project.answer()["comparisons"]] == pytest.approx([3])


def test_a_new_benchmark_fails_no_gate_but_one_that_is_newly_skipped_does(tmp_path):
    project = tracked(tmp_path, 2, f"repeats: 3\n{GATE}")
    project.edit("timings/costs.py", "range(2)", "range(3)")
    project.run_warm()
    assert project.verdicts() == ["equivalent", "equivalent", None]
    project.write("lib.py", "def cost(number):\n    return 100 if number else float('nan')\n")
    project.run_warm(status=1)


@pytest.mark.parametrize(
    "edit", [pytest.param(("range(2)", "range(1)"), marks=pytest.mark.slow), ("cost(number)\n", "cost(number) + 0\n")]
)
def test_a_benchmark_that_is_gone_or_edited_keeps_a_gate_from_passing(tmp_path, edit):
    project = tracked(tmp_path, 2, f"repeats: 3\n{GATE}")
    project.commit("Add another", {"timings/other.py": "import lib\ndef track_other():\n    return lib.cost(0)"})
    project.write("lib.py", "def cost(number):\n    return 400 if number else 100\n")
    project.edit("timings/costs.py", *edit)
    project.run_warm(status=3)
    assert (project.answer()["gate"], project.answer()["carry_on"]) == ("undecided", None)
    project.edit("spec.yaml", ", fail_if: slower", "")
    project.run_warm()


@pytest.mark.slow
def test_bisect_and_history_follow_one_benchmark(tmp_path):
    project = tracked(tmp_path, 2, "repeats: 3\n")
    culprit = project.commit("Cost more", {"lib.py": "def cost(number):\n    return 100 + 50 * number\n"})
    project.commit("Add a note", {"notes.txt": ""})
    assert "benchmark=" in project.quick("history", "spec.yaml", "HEAD~2..HEAD", status=2)
    for command, *commits in (["bisect", "HEAD~2", "HEAD"], ["history", "HEAD~2..HEAD"]):
        project.call_warm(command, "spec.yaml", *commits, "--set", "benchmark=costs.track_cost(1)")
        steps = [row for row in project.table(command, f"spec-{command}") if row.get("part", "suspect") == "suspect"]
        assert [(row["commit"], float(row["ratio"])) for row in steps if row["verdict"] == "slower"] == [
            (culprit, pytest.approx(1.5))
        ]


@pytest.mark.slow
def test_any_axis_can_be_compared_and_so_can_two_benchmarks(tmp_path):
    project = tracked(tmp_path, 2, "repeats: 3\nenv: {COST: '{cost}'}\nmatrix: {cost: [1, 2]}\ncompare: {axis: cost}")
    project.write("lib.py", "import os\ndef cost(number):\n    return int(os.environ['COST']) + number\n")
    project.run_warm()
    assert [pair["ratio"] for pair in project.answer()["comparisons"]] == pytest.approx([2, 1.5])
    named = "matrix: {benchmark: [costs.track_cost(0), costs.track_cost(1)]}\ncompare: {axis: benchmark}"
    project.write("spec.yaml", f"kind: suite\ncommand: asv\nrepeats: 3\nenv: {{COST: 4}}\n{named}")
    project.run_warm()
    assert [pair["ratio"] for pair in project.answer()["comparisons"]] == pytest.approx([1.25])
