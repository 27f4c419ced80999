"""benchlib replaces and deletes only what it wrote."""

import shutil
from pathlib import Path

import pytest
from project import CHECKOUT, Project
from repository import Repository

import benchlib
from benchlib.spec.race import FunctionRace
from benchlib.store import ownership
from benchlib.store.ownership import write_files, written_by_benchlib

SPEC = "kind: command\ncommand: ['true']\nrepeats: 1\n"
RACE = ["race", "true", "sleep 0", "--set", "repeats=1"]
OUTPUTS = ["reports/index.html", "results/race/summary.csv", "results/race/history.csv", "results/snakemake.log"]


def mine(project, *names):
    """Gives a check that they are still as they were."""
    paths = [project.write(name, "mine\n") for name in names]
    return lambda: all(path.read_text() == "mine\n" for path in paths)


def test_a_run_names_the_users_files_that_are_in_its_way(project):
    are_kept = mine(project, *OUTPUTS)
    output = project.call_warm(*RACE, status=2)
    assert all(f"{name}: benchlib did not write this" in output for name in OUTPUTS) and "-d" in output
    assert are_kept() and not project.records()
    project.call_warm(*RACE, "-d", "elsewhere")
    assert are_kept()


def test_so_do_plain_snakemake_and_a_history(tmp_path):
    project = Repository(tmp_path / "project")
    project.commit("One", {"spec.yaml": SPEC.replace("repeats: 1", "repeats: 3")})
    project.commit("Two")
    are_kept = mine(project, "results/spec/trials.csv", "results/spec-history/history.csv")
    output = project.snakemake("--cores", "1", "--config", "specs=spec.yaml", status=2)
    assert "results/spec/trials.csv: benchlib did not write this" in output
    assert "history.csv: benchlib did not write this" in project.call_warm("history", "spec.yaml", "main", status=2)
    assert are_kept()


def test_a_file_that_a_trial_writes_in_a_tables_place_is_kept(project):
    script = "mkdir -p results/spec; echo mine > results/spec/summary.csv"
    project.write("spec.yaml", f"kind: command\ncommand: [sh, -c, '{script}']\nrepeats: 1")
    assert "summary.csv: benchlib did not write this" in project.run(status=1)
    assert (project.folder / "results/spec/summary.csv").read_text() == "mine\n" and project.records()


def test_a_run_and_clean_leave_the_users_files_beside_benchlibs(project):
    project.write("spec.yaml", SPEC)
    beside = ["reports/.gitkeep", "reports/notes.html", "results/spec/notes.csv", "results/trials/notes.log"]
    are_kept = mine(project, *beside, "results/data/my-photos-0123456789abcdef/1.jpg", "reports/.plan.2.draft")
    project.run_warm()
    shutil.rmtree(project.folder / "results/.state")
    project.run_warm()
    for arguments in (["spec.yaml"], []):
        came_later = mine(project, "reports/index.html", "results/spec/history.csv")
        project.call_warm("clean", "--trials", *arguments)
        assert are_kept() and came_later()
        assert not project.records() and not (project.folder / "results/spec/summary.csv").exists()


def test_a_spec_is_saved_only_over_one_that_was_saved_and_not_edited(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    are_kept = mine(project, "config.yaml", "pair_raced.py")
    assert "config.yaml: benchlib did not write this" in project.call_warm(*RACE, "--save", "config.yaml", status=2)
    with pytest.raises(benchlib.Error, match=r"pair_raced\.py: benchlib did not write this"):
        benchlib.race({"a": abs, "b": round}, args=(1,), save="pair.yaml")
    spec = {"kind": "command", "command": ["true"]}
    with pytest.raises(benchlib.Error, match=r"config\.yaml: benchlib did not write this"):
        benchlib.load(spec).save("config.yaml")
    assert are_kept() and not (project.folder / "pair.yaml").exists()

    for repeats in (2, 3):
        benchlib.load(spec, f"repeats={repeats}").save("saved.yaml")
    project.edit("saved.yaml", "repeats: 3", "repeats: 4")
    with pytest.raises(benchlib.Error, match="edited since"):
        benchlib.load(spec).save("saved.yaml")


def test_an_export_replaces_only_its_own_files(project):
    project.write("spec.yaml", SPEC)
    for repeats in ("repeats=1", "repeats=2"):
        project.run_warm("spec.yaml", "--set", repeats)
        for form in ("csv", "markdown", "latex", "svg", "png", "pdf"):
            project.quick("export", form, "spec.yaml", "--set", repeats, "-o", "out")
    for form, ending in {"csv": "csv", "markdown": "md", "svg": "svg"}.items():
        name = str(min(project.folder.glob(f"out/*.{ending}")).relative_to(project.folder))
        are_kept = mine(project, name)
        assert name in project.quick("export", form, "spec.yaml", "--set", "repeats=2", "-o", "out", status=2)
        assert are_kept()


def test_an_edited_table_or_report_is_neither_replaced_nor_removed(project):
    project.write("spec.yaml", SPEC)
    project.run_warm()
    project.quick("export", "csv", "spec.yaml", "-o", "out")
    names = ["out/spec.csv", "results/spec/summary.csv", "reports/index.html"]
    edited = {name: project.write(name, (project.folder / name).read_bytes() + b"my note\n") for name in names}
    assert "out/spec.csv: benchlib did not" in project.quick("export", "csv", "spec.yaml", "-o", "out", status=2)
    refusal, cleaned = project.run_warm(status=2), project.call_warm("clean", "--trials")
    assert all(f"{name}: benchlib did not" in refusal and f"{name} is kept" in cleaned for name in names[1:])
    assert all(path.read_bytes().endswith(b"my note\n") for path in edited.values())
    assert not (project.folder / "results/spec/trials.csv").exists()


def test_a_clone_of_the_results_is_benchlibs_until_it_is_edited(tmp_path):
    project = Repository(tmp_path / "project")
    project.write("spec.yaml", SPEC)
    project.run_warm()
    project.write(".gitattributes", "* text=auto")
    project.git("add", "--force", ".")
    project.git("commit", "-m", "Keep the results")
    project.git("clone", ".", str(tmp_path / "clone"))
    table = (clone := Project(tmp_path / "clone")).folder / "results/spec/trials.csv"
    cloned = table.read_bytes()
    assert b"\r" not in cloned
    clone.run_warm("spec.yaml", "--set", "repeats=2")
    table.write_bytes(cloned)
    assert written_by_benchlib(table)
    table.write_bytes(cloned.replace(b",ok,", b",error,"))
    assert not written_by_benchlib(table)


def test_a_kill_before_a_released_table_is_replaced_leaves_it_benchlibs(tmp_path, monkeypatch):
    table = Path(shutil.copy(CHECKOUT / "tests/data/released/1dfb5c3/results/gate/summary.csv", tmp_path))
    with monkeypatch.context() as killed:
        killed.setattr(ownership, "write_bytes", lambda *_: None)
        write_files({table: b"new"}, "")
    write_files({table: b"newer"}, "")
    assert table.read_bytes() == b"newer"


@pytest.mark.parametrize("name", ["summary.csv", "trials.csv"])
def test_a_column_added_to_a_released_table_makes_it_the_users(tmp_path, name):
    lines = (CHECKOUT / "tests/data/released/1dfb5c3/results/gate" / name).read_text().splitlines()
    (tmp_path / name).write_text("".join(f"{line},mine\n" for line in lines))
    assert not written_by_benchlib(tmp_path / name)


def test_a_race_is_not_saved_over_its_edited_module(project, monkeypatch):
    monkeypatch.chdir(project.folder)
    for number in (1, 2):
        FunctionRace({"a": abs, "b": round}, (number,), {}).write_beside(Path("pair.yaml"))
    project.edit("pair_raced.py", "import sys", "import sys  # mine")
    with pytest.raises(benchlib.Error, match=r"pair_raced\.py: benchlib did not write this, or it was edited"):
        benchlib.race({"a": abs, "b": round}, args=(1,), save="pair.yaml")
    assert "# mine" in Path("pair_raced.py").read_text()


@pytest.mark.parametrize("name", ["a.yaml", "a.md", "a.tex", "a.svg", "a.csv", "a_run1.json", "a_raced_values.pickle"])
def test_an_edit_makes_a_file_the_users(tmp_path, name):
    write_files({(path := tmp_path / name): b"some text\n"}, "")
    assert written_by_benchlib(path)
    path.write_bytes(path.read_bytes().replace(b"some", b"more"))
    assert not written_by_benchlib(path)


def test_the_tables_of_released_commits_are_recognised():
    tables = list(CHECKOUT.glob("tests/data/released/*/results/*/*.csv"))
    assert len(tables) == 14 and all(map(written_by_benchlib, tables))


@pytest.mark.parametrize(
    ("name", "text"),
    [
        (
            "snakemake.log",
            "Using workflow specific profile /x/profiles/default for…\n    log: results/.state/run/a.log",
        ),
        ("snakemake.log", "usage: __main__.py [-h] [--dry-run]\n    [--workflow-profile WORKFLOW_PROFILE]"),
        ("gate.md", "The gate passed.\n\n| size | trials | work_ms | 95% low | 95% high | ratio |\n"),
    ],
)
def test_so_are_the_unsigned_files_of_earlier_releases(tmp_path, name, text):
    (tmp_path / name).write_text(text)
    assert written_by_benchlib(tmp_path / name)
    (tmp_path / name).write_text(f"# My notes\n\n{text}")
    assert not written_by_benchlib(tmp_path / name)
