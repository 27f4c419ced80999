"""What a change measures again, and that `plan` says so beforehand."""

import os
import shutil

import pytest
from project import CHECKOUT, Project, reasons

SPEC = """
    # Which method is quicker?
    kind: command
    command: [sh, work.sh, "{method}", "{batch_size}", calls.log]
    matrix:
      method: [a, b]
      batch_size: [16, 64]
    repeats: 5
    compare: {axis: method, baseline: a}
"""


@pytest.fixture(scope="module")
def template(shared_project):
    shared_project.write("spec.yaml", SPEC)
    shared_project.write("work.sh", 'echo "$1 $2" >> $3')
    assert len(shared_project.measured_by()[0]) == 20
    return shared_project


@pytest.fixture
def done(template, tmp_path):
    """A finished project, moved to another folder."""
    return Project(shutil.copytree(template.folder, tmp_path / "moved here"))


def calls(project):
    return len((project.folder / "calls.log").read_text().splitlines())


def test_deleted_tables_are_made_again_from_the_records(template, done):
    done.run()  # the move outdated the tables, and they must be current
    shutil.rmtree(done.folder / "results/spec")
    done.run()
    assert calls(done) == 20 and done.table("summary") == template.table("summary")


def test_harmless_changes_measure_nothing(done):
    summary = done.table("summary")
    assert done.measured_by() == ([], set())
    (done.folder / "spec.yaml").unlink()
    done.write(
        "renamed.yaml",
        """
        compare: {baseline: a, tolerance: 0.02, axis: method}  # another comment
        matrix: {batch_size: [64, 16], method: [b, a]}
        command: [sh, work.sh, "{method}", "{batch_size}", calls.log]
        timeout: 3600.0
        repeats: 5
        kind: command
        """,
    )
    for path in done.folder.rglob("*"):
        path.touch()
    assert done.measured_by("renamed.yaml") == ([], set())
    shutil.rmtree(done.folder / ".snakemake")
    shutil.rmtree(done.folder / "results/.state")
    done.snakemake("--cores", "all", "--forceall", "--config", "specs=renamed.yaml")
    assert calls(done) == 20
    renamed = done.table("summary", "renamed")
    assert len(renamed) == len(summary) and all(row in summary for row in renamed)
    assert "<title>benchlib: renamed</title>" in done.report.read_text()


def test_an_edit_to_report_code_redraws_and_an_edit_to_measuring_code_measures(done, tmp_path):
    copy = Project(tmp_path / "checkout")
    for part in ("benchlib", "rules", "profiles"):
        shutil.copytree(CHECKOUT / part, copy.folder / part)
    shutil.copy(CHECKOUT / "Snakefile", copy.folder)
    edited = {"env": os.environ | {"PYTHONPATH": str(copy.folder)}}
    copy.edit("benchlib/report/templates/page.html", "benchlib report", "Edited heading")
    copy.edit("benchlib/report/charts/common.py", "ROW_HEIGHT = ", "ROW_HEIGHT = 1 + ")
    copy.edit("benchlib/core/stats.py", "ALPHA = 0.05", "ALPHA = 0.01")
    copy.edit("benchlib/ml/loaders/pytorch.py", "import DataLoader", "import DataLoader  # not used by commands")
    copy.edit("rules/round.smk", "2>{log:q}", "2> {log:q}")
    before = done.table("summary")[0]
    done.run(**edited)
    assert calls(done) == 20 and "Edited heading" in done.report.read_text()
    assert float(done.table("summary")[0]["low"]) < float(before["low"])
    copy.edit("benchlib/run/processes/freezing.py", "perf_counter", "monotonic")
    assert reasons(done.plan(**edited)) == {"benchlib's measuring code changed"}


def test_a_new_batch_size_runs_only_its_own_trials(done):
    done.edit("spec.yaml", "[16, 64]", "[16, 32, 64]")
    assert "batch_size=32: 5 to run (new configuration)" in done.quick("plan", "spec.yaml")
    assert done.plan()["seconds"] > 0
    new, why = done.measured_by()
    assert [record["settings"]["batch_size"] for record in new] == ["32"] * 10
    assert why == {"new configuration"} and calls(done) == 30


def test_a_new_rival_reruns_its_groups(done):
    done.edit("spec.yaml", "[a, b]", "[a, b, c]")
    done.edit("spec.yaml", "repeats", "exclude: [{method: c, batch_size: 16}]\nrepeats")
    new, why = done.measured_by()
    assert [record["settings"]["batch_size"] for record in new] == ["64"] * 15
    assert why == {"new configuration", "shares its rounds with another: new configuration"}


def test_repeats_add_rounds_and_take_them_away(done):
    done.edit("spec.yaml", "repeats: 5", "repeats: 7")
    new, why = done.measured_by()
    assert sorted(record["repeat"] for record in new) == [6] * 4 + [7] * 4
    assert why == {"more repeats add rounds"}
    assert done.measured_by("spec.yaml", "--set", "repeats=3") == ([], set())
    assert {row["n"] for row in done.table("summary") if row["metric"] == "seconds"} == {"3"}
    assert "<dt>repeats</dt><dd>3</dd>" in done.report.read_text()


def test_another_baseline_changes_only_the_tables(done):
    assert done.measured_by("spec.yaml", "--set", "compare.baseline=b") == ([], set())
    assert {row["method"] for row in done.table("summary") if row["verdict"] == "baseline"} == {"b"}


def test_a_file_named_in_the_command_counts_by_content(done):
    script = done.folder / "work.sh"
    stat = script.stat()
    done.edit("work.sh", '"$1 $2"', '"$2 $1"')
    os.utime(script, ns=(stat.st_atime_ns, stat.st_mtime_ns))
    new, why = done.measured_by()
    assert len(new) == 20 and why == {"work.sh changed"}
    done.edit("work.sh", '"$2 $1"', '"$1 $2"')
    assert done.plan()["to_run"] == 0


def test_settings_and_inherited_variables_count(done):
    assert reasons(done.plan("spec.yaml", "--set", "threads=1")) == {"threads changed from none to 1"}
    assert done.plan(env=os.environ | {"MALLOC_ARENA_MAX": "1"})["to_run"] == 20
    assert done.plan(env=os.environ | {"EDITOR": "ed"})["to_run"] == 0


def test_a_damaged_record_is_measured_again_and_the_comparison_is_labelled(done):
    name = min(done.records())
    done.write(f"results/trials/{name}", '{"format": 1, "tri')
    assert reasons(done.plan()) == {f"the record {name} is damaged"}
    done.run()
    assert calls(done) == 21
    notes = [row["note"] for row in done.table("summary") if row["metric"] == "seconds"]
    assert sum("compared with stored results" in note for note in notes) == 1


def test_a_record_from_a_newer_release_is_refused(done):
    done.edit(f"results/trials/{min(done.records())}", '"format": 1', '"format": 2')
    assert "upgrade benchlib" in done.run(status=2)


def test_smoke_results_are_marked_and_kept_apart(done):
    real = done.table("summary")
    assert len(done.measured_by("spec.yaml", "--smoke")[0]) == 4
    assert {row["smoke"] for row in done.table("trials") + done.table("summary")} == {"true"}
    assert "This is a smoke run" in done.report.read_text()
    assert done.measured_by() == ([], set())
    assert done.table("summary") == real


def test_clean_removes_the_rounds_beyond_the_repeats_and_spares_other_specs(done):
    done.write("other.yaml", SPEC.replace("[a, b]", "[a, b, c]").replace("repeats: 5", "repeats: 1"))
    done.run_warm("other.yaml")
    assert "20 trial records" in done.call_warm("clean", "--trials", "spec.yaml", "--set", "repeats=2")
    assert done.plan()["cached"] == 0 and done.plan("other.yaml")["cached"] == 6


def test_clean_removes_measurements_only_when_asked(done):
    mine = done.write("results/trials/notes.json", "{}")
    done.call_warm("clean")
    assert "Would remove" in done.call_warm("clean", "--trials", "--dry-run")
    assert done.plan()["to_run"] == 0
    assert "10 trial records" in done.call_warm("clean", "--trials", "spec.yaml", "--set", "batch_size=16")
    assert done.plan()["to_run"] == 10
    done.call_warm("clean", "--trials")
    assert done.plan()["to_run"] == 20 and mine.exists() and not done.report.exists()


def test_a_python_command_depends_on_what_it_imports_and_on_its_inputs(project):
    project.write("spec.yaml", "kind: command\ncommand: [python, train.py]\ninputs: [data, '*.cfg']\nrepeats: 1")
    project.write("train.py", "def main():\n    from lib import model\nmain()")
    watched = ["train.py", "lib/model.py", "lib/layers.py", "data/part/1.txt", "a.cfg"]
    for name in [*watched[2:], "lib/unused.py"]:
        project.write(name, "")
    project.write("lib/model.py", "from . import layers")
    project.run_warm()
    project.write("lib/unused.py", "x = 1")
    assert project.plan()["to_run"] == 0
    for name, shown in zip(watched, [*watched[:3], "data", "*.cfg"], strict=True):
        original = (project.folder / name).read_bytes()
        project.write(name, original + b"\n# edited")
        assert reasons(project.plan()) == {f"{shown} changed"}
        project.write(name, original)


@pytest.mark.slow
def test_python_code_is_found_behind_a_shell_or_a_shebang(project):
    project.write("tool", "#!/usr/bin/env python3\nimport helper").chmod(0o755)
    project.write("main.py", "import sys\nsys.path.append('lib')\nimport helper, hidden")
    project.write("lib/hidden.py", "")
    project.write("helper.py", """print('{"version": 1}')""")
    commands = "[./tool], [sh, -c, 'python main.py|tail -1'], [python, -m, helper], [python, -c, import helper]"
    project.write("spec.yaml", f"kind: command\nmatrix: {{command: [{commands}]}}\nrepeats: 1")
    with_bytecode = {"env": os.environ | {"PYTHONDONTWRITEBYTECODE": ""}}
    assert "an edit to hidden may go unnoticed" in project.run_warm(**with_bytecode)
    stat = (project.folder / "helper.py").stat()
    project.edit("helper.py", "1", "2")
    os.utime(project.folder / "helper.py", ns=(stat.st_atime_ns, stat.st_mtime_ns))
    assert project.measured_by(**with_bytecode)[1] == {"helper.py changed"}
    assert [row["version"] for row in project.table("trials")] == ["2"] * 4


def test_globs_skip_what_a_run_writes_and_inputs_have_no_order(project):
    for name in ("a/same.json", "b/same.json"):
        project.write(name, name)
    project.write("spec.yaml", "kind: command\ncommand: ['true']\ninputs: [a/same.json, b/same.json, '**/*.json']")
    project.run_warm()
    project.edit("spec.yaml", "a/same.json, b/same.json", "b/same.json, a/same.json")
    assert project.plan()["to_run"] == 0


def test_a_file_edited_during_a_trial_does_not_poison_the_cache(project):
    project.write("edit.sh", "[ -e $1.done ] || { touch $1.done; echo changed > $1; }")
    project.write("input.yaml", "kind: command\ncommand: [sh, -c, 'f=a; sh edit.sh $f']\ninputs: [a]\nrepeats: 2")
    project.write("named.yaml", "kind: command\ncommand: [sh, edit.sh, b]\nrepeats: 2")
    project.write("a", "original")
    project.write("b", "original")
    assert "ran while a changed" in project.run_warm("input.yaml", "named.yaml")
    project.write("a", "original")
    assert (project.plan("input.yaml")["to_run"], project.plan("named.yaml")["to_run"]) == (2, 1)


def test_the_next_run_retries_only_what_failed(project):
    project.write("work.sh", '[ "$1" = steady ] || [ -e repaired ]')
    project.write(
        "spec.yaml",
        """
        kind: command
        command: [sh, work.sh, "{how}"]
        matrix: {how: [steady, flaky]}
        compare: {axis: how}
        repeats: 3
        """,
    )
    project.run_warm(status=1)
    project.write("repaired", "")
    new, why = project.measured_by()
    assert [record["settings"]["how"] for record in new] == ["flaky"] * 3 and why == {"retry after error"}
    assert [row["status"] for row in project.table("trials")] == ["ok"] * 6
    assert "compared with stored results" in project.headline("seconds", "how")["flaky"]["note"]


def test_code_edited_during_a_run_is_not_recorded_as_the_old_code(project):
    project.write("train.py", "open('train.py', 'a').write('# edited')\n")
    project.write("spec.yaml", "kind: command\ncommand: [python, train.py]\nrepeats: 1")
    assert "train.py was edited during the run" in project.run_warm(status=1)


@pytest.mark.slow
def test_like_specs_in_two_folders_do_not_borrow_each_others_results(project):
    for name, rate in [("one", 1), ("two", 2)]:
        project.write(f"{name}/rate.json", f'{{"rate": {rate}}}')
        project.write(f"{name}/{name}.yaml", "kind: command\ncommand: [cat, rate.json]\nrepeats: 1")
    project.write("two/twin.yaml", (project.folder / "two/two.yaml").read_text())
    for expected in (2, 0):
        assert len(project.measured_by("one", "two")[0]) == expected
        assert [project.table("trials", name)[0]["rate"] for name in ("one", "two", "twin")] == ["1", "2", "2"]
