"""Gates, precision goals and `benchlib compare`, on commands whose figures are planted."""

import json
import re
import shutil
import subprocess

import pytest

import benchlib
from benchmarks.gates import simulated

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
    assert project.answer()["gate"] == "passed" and "both sides imported the same code" in same
    assert project.headline("heap_bytes", "source")["src"]["detectable"]

    library(project, "src", 1, size=150)
    grown = project.run(status=1)
    assert project.answer()["gate"] == "tripped" and "the same code" not in grown
    project.quick("export", "markdown", "spec.yaml", "-o", "reports")
    verdict = (project.folder / "reports/spec.md").read_text().split("\n\n")[1]
    assert verdict.startswith("**The gate tripped") and "heap_bytes" in verdict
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
    project.run_warm(status=1)
    assert project.answer()["gate"] == "tripped" and "misses" in project.answer()["answer"].splitlines()[0]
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
    assert re.search("tripped: .* misses", output)


def test_a_precision_goal_ends_the_rounds_once_it_is_met(project):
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
    # Logs of ±0.077 give ±0.20 after five rounds, and ±0.137 after seven. Further rounds come in twos.
    assert (row["n"], row["verdict"]) == ("7", "inconclusive") and "meets the goal" in output
    assert 1.1 < float(row["ratio_high"]) / float(row["ratio"]) < 1.15
    assert project.plan()["to_run"] == 0


@pytest.mark.parametrize("noise", [0.03, 0.1])
def test_a_gate_catches_a_tenth_and_spares_identical_code(noise):
    assert simulated(noise, 1.1, 40).tripped >= 0.95
    identical = simulated(noise, 1.0, 40)
    assert identical.tripped + identical.undecided <= 0.05


def test_noise_does_not_let_a_regression_pass():
    rates = simulated(0.5, 1.15, 40)
    assert rates.undecided > 0.5 and rates.tripped + rates.undecided >= 0.96


def write_noisy_gate(project, new, compare="fail_if: slower", better="lower"):
    """The old side prints 100 for every metric. The new one prints the next of its values for those in `new`."""
    for metric in ("score", "heap_bytes", "misses"):
        project.write(f"old.{metric}", "100\n" * 3)
        project.write(f"new.{metric}", "".join(f"{value}\n" for value in new.get(metric, [100] * 3)))
    project.write(
        "work.sh",
        """
        echo >> "$COUNTER.$1"
        value() { sed -n "$(($(wc -l < "$COUNTER.$1") % 3 + 1))p" "$1.$2"; }
        printf '{"score": %s, "heap_bytes": %s, "misses": %s}' $(for m in score heap_bytes misses; do value $1 $m; done)
        """,
    )
    project.write(
        "spec.yaml",
        f"""
        kind: command
        command: [sh, work.sh, "{{side}}"]
        env: {{COUNTER: {project.folder}/counter}}
        metric: {{name: score, better: {better}}}
        matrix: {{side: [old, new]}}
        repeats: 3
        compare: {{axis: side, {compare}}}
        """,
    )


# With one metric, the intervals of these ratios are 0.88 to 1.13, 0.93 to 1.08, 0.55 to 1.02 and 0.99 to 1.70.
WIDE, NARROW, LOW, HIGH = [95, 100, 105], [97, 100, 103], [66, 75, 85], [116, 130, 144]


@pytest.mark.parametrize(
    ("new", "compare", "better", "status", "words"),
    [
        ({"score": NARROW}, "fail_if: slower", "lower", 0, "The gate passed"),
        ({"score": WIDE}, "fail_if: slower", "lower", 3, "a regression of 10% in score"),
        ({"score": WIDE}, "fail_if: slower, tolerance: 0.07", "lower", 0, "The gate passed"),
        ({"score": NARROW}, "fail_if: slower, rule_out: 0.05", "lower", 3, "a regression of 5% in score"),
        ({"score": LOW}, "fail_if: slower", "lower", 0, "The gate passed"),
        ({"score": LOW}, "fail_if: slower", "higher", 3, "a regression of 10% in score"),
        ({"score": LOW}, "fail_if: faster", "lower", 3, "an improvement of 10% in score"),
        ({"heap_bytes": HIGH}, "fail_if: slower, watch: [heap_bytes]", "lower", 3, "of 10% in heap_bytes"),
        ({"heap_bytes": HIGH}, "fail_if: slower, watch: [heap_bytes], rule_out: 1", "lower", 0, "The gate passed"),
        ({"misses": [0, 100, 300]}, "fail_if: slower, watch: {misses: {better: lower}}", "lower", 3, "10% in misses"),
        ({}, "fail_if: slower, rule_out: 0.01", "lower", 2, "raise it, or lower the tolerance"),
    ],
)
def test_a_gate_passes_only_what_its_interval_rules_out(project, new, compare, better, status, words):
    write_noisy_gate(project, new, compare, better)
    assert words in project.run_warm(status=status)


def test_an_undecided_gate_is_no_pass_anywhere(project):
    write_noisy_gate(project, {"score": HIGH})
    results = benchlib.load(project.folder / "spec.yaml").run(project.folder, quiet=True)
    assert not results.ok and results.answer.startswith("The gate is undecided")
    assert "gate is undecided" in project.snakemake("--cores", "1", "--config", "specs=spec.yaml", status=1)
    project.quick("export", "markdown", "spec.yaml", "-o", "reports")
    assert "**The gate is undecided" in (project.folder / "reports/spec.md").read_text()
    assert "The gate is undecided" in project.report.read_text()

    project.write("failing.yaml", "kind: command\ncommand: ['false']\nrepeats: 1")
    project.run_warm("spec.yaml", "failing.yaml", status=1)

    project.write("new.score", "100\n" * 3)
    project.run_warm("spec.yaml", "-d", "before")
    assert "The gate is undecided" in project.quick("compare", "before", ".", "--fail-if", "slower", status=3)
    project.quick("compare", "before", ".", "--fail-if", "slower", "--rule-out", "1")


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
    assert "tripped: `new`" in runs.quick("compare", "old", "new", "--fail-if", "slower", status=1)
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
