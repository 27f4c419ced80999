"""Gates, precision goals and `benchlib compare`, on commands whose figures are planted."""

import json
import shutil
import subprocess

import pytest

from benchmarks.gates import PRECISION, simulated

WORK = """
    import json, os
    import library
    print(json.dumps({"work_seconds": library.SECONDS * (1 + os.getpid() % 5 / 1000), "heap_bytes": library.BYTES}))
"""
SPEC = """
    kind: command
    command: [python, work.py]
    metric: {name: work_seconds, better: lower}
    repeats: 3
"""


def library(project, folder, seconds, size=100):
    project.write("work.py", WORK)
    project.write(f"{folder}/library.py", f"SECONDS, BYTES = {seconds}, {size}\n")


@pytest.mark.slow
def test_a_gate_sets_two_commits_in_shared_rounds_and_watches_memory(project):
    def git(*words):
        subprocess.run(
            ["git", "-c", "user.name=ci", "-c", "user.email=ci@localhost", *words], cwd=project.folder, check=True
        )

    library(project, "src", 1)
    gate = "compare: {axis: source, fail_if: slower, watch: [heap_bytes]}"
    project.write("spec.yaml", f"{SPEC}    matrix: {{source: [.base/src, src]}}\n    {gate}")
    for command in ("init -q", "add .", "commit -qm base", "worktree add -q --detach .base HEAD"):
        git(*command.split())
    same = project.run_warm()
    assert "The gate passed." in same and "both sides imported the same code" in same
    assert "The smallest regression that this run would catch 19 times in 20 is" in same

    library(project, "src", 1, size=150)
    grown = project.run(status=1)
    assert "The gate tripped: 1 worse in heap_bytes." in grown and "the same code" not in grown
    project.quick("export", "markdown", "spec.yaml", "-o", "reports")
    assert (project.folder / "reports/spec.md").read_text().split("\n\n")[
        1
    ] == "**The gate tripped: 1 worse in heap_bytes.**"
    row = project.headline("heap_bytes", "source")["src"]
    assert (float(row["ratio"]), row["verdict"]) == (pytest.approx(1.5), "slower")


def test_watched_metrics_that_are_zero_rates_or_missing(project):
    project.write(
        "spec.yaml",
        """
        kind: command
        command: [echo, '{"ms": 1, "misses": {n}, "bytes_per_second": 1{n}, "errors": 0}']
        metric: {name: ms, better: lower}
        matrix: {n: [0, 5]}
        repeats: 3
        compare:
          axis: n
          fail_if: slower
          watch: {misses: {better: lower}, errors: {better: lower}, bytes_per_second: {}}
        """,
    )
    assert "The gate tripped: 1 worse in misses." in project.run_warm(status=1)
    verdicts = {row["metric"]: row["verdict"] for row in project.table("summary") if row["setting.n"] == "5"}
    assert (verdicts["errors"], verdicts["bytes_per_second"]) == ("equivalent", "faster")
    output = project.run_warm("spec.yaml", "--set", "compare.watch=[gpu_memory_bytes]", status=1)
    assert "compared nothing in gpu_memory_bytes" in output


def test_a_metric_that_only_one_side_of_a_case_has_does_not_pass(project):
    project.write("work.sh", """[ $1$2 = oldsmall ] && echo '{"ms": 1}' || echo '{"ms": 1, "heap_bytes": 9}'""")
    project.write(
        "spec.yaml",
        """
        kind: command
        command: [sh, work.sh, "{side}", "{size}"]
        metric: {name: ms, better: lower}
        matrix: {side: [old, new], size: [small, large]}
        repeats: 3
        compare: {axis: side, fail_if: slower, watch: [heap_bytes]}
        """,
    )
    assert "could not compare heap_bytes in every case" in project.run_warm(status=1)


def test_a_count_is_judged_on_all_trials_where_the_sides_have_unlike_numbers(project):
    project.write(
        "spec.yaml",
        f"""
        kind: command
        command: [sh, count.sh]
        env: {{COUNTER: {project.folder}/counter}}
        metric: {{name: ms, better: lower}}
        """,
    )
    # No misses in the three old trials and the first three new ones, and five in each of the other nine.
    project.write(
        "count.sh",
        r"""echo >> "$COUNTER"; echo "{\"ms\": 1, \"misses\": $(($(wc -l < "$COUNTER") > 6 ? 5 : 0))}" """,
    )
    project.run_warm("spec.yaml", "-d", "old", "--set", "repeats=3")
    project.run_warm("spec.yaml", "-d", "new", "--set", "repeats=12")
    output = project.quick("compare", "old", "new", "--fail-if", "slower", "--watch", "misses=lower", status=1)
    assert "1 worse in misses" in output


def test_a_pilot_fixes_the_rounds_and_counts_in_no_result(project):
    project.write(
        "noisy.sh",
        """
        # The new side is 8% off, up and down in turn.
        [ $1 = old ] && echo '{"ms": 100}' && exit
        echo >> "$COUNTER"
        [ $(($(wc -l < "$COUNTER") % 2)) = 0 ] && echo '{"ms": 108}' || echo '{"ms": 92.6}'
        """,
    )
    project.write(
        "spec.yaml",
        f"""
        kind: command
        command: [sh, noisy.sh, "{{side}}"]
        env: {{COUNTER: {project.folder}/counter}}
        metric: {{name: ms, better: lower}}
        matrix: {{side: [old, new]}}
        repeats: 3
        compare: {{axis: side, precision: 0.15}}
        """,
    )
    output, row = project.run(), project.headline("ms", "side")["new"]
    # Logs that spread by 0.084 in five rounds may truly spread by 0.131, and then six rounds give ±15%.
    assert (len(project.table("search")), row["n"], row["verdict"]) == (10, "6", "inconclusive")
    assert "A pilot called for 6 fresh rounds" in output and "meets the goal" in output
    assert 180 < int(row["repeats_needed"]) < 240 and "To settle the inconclusive result would take about" in output
    assert project.plan()["to_run"] == 0


@pytest.mark.parametrize(("noise", "precision"), [(0.03, None), (0.1, PRECISION)])
def test_a_gate_catches_a_tenth_and_spares_identical_code(noise, precision):
    assert simulated(noise, precision, 1.1, 200)[0] >= 0.95
    assert simulated(noise, precision, 1.0, 200)[0] <= 0.05


@pytest.fixture(scope="module")
def runs(shared_project):
    shared_project.write("spec.yaml", SPEC + "    source: src")
    library(shared_project, "src", 1)
    shared_project.run_warm("spec.yaml", "-d", "old")
    library(shared_project, "src", 1.25, size=50)
    shared_project.run_warm("spec.yaml", "-d", "new", "--set", "env.NOTE=a|b @c")
    return shared_project


def test_compare_json_has_the_planted_ratios_and_what_differs(runs):
    found = json.loads(runs.quick("compare", "old", "new", "--json", "--watch", "heap_bytes"))
    time, memory = found["specs"]["spec"]["comparisons"]
    assert (time["ratio"]["value"], time["verdict"]) == (pytest.approx(1.25, rel=0.005), "slower")
    assert (memory["ratio"]["value"], memory["verdict"]) == (pytest.approx(0.5), "faster")
    assert found["paired"] is False
    assert any("library.py" in name for name in found["specs"]["spec"]["differences"])


def test_compares_gate_trips_one_way_only(runs):
    assert "The gate tripped: 1 slower." in runs.quick("compare", "old", "new", "--fail-if", "slower", status=1)
    assert "Unpaired" in runs.quick("compare", "new/results", "old/results/spec", "--fail-if", "slower")
    runs.quick("compare", "old", "new", "--fail-if", "slower", "--tolerance", "0.5")


def test_markdown_keeps_words_as_text(runs):
    text = runs.quick("compare", "old", "new", "--markdown")
    assert "| slower |" in text and r"a\|b @&#8203;c" in text


def test_a_copy_is_no_second_measurement(runs):
    shutil.copytree(runs.folder / "old" / "results", runs.folder / "kept")
    assert "the very same trials" in runs.quick("compare", "kept", "old", "--fail-if", "slower", status=1)


def test_a_folder_without_results_is_refused(runs):
    assert "there are no results here" in runs.quick("compare", "src", "new", status=2)
