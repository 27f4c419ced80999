"""Ways in which a gate could pass a regression. None of them may end in a plain "passed"."""

import os
import shutil
import signal
import subprocess
import sys
import venv

import jobs
import psutil
import pytest
from project import reasons, wait_until
from repository import Repository

TRAIN = """
    import json, library
    scale = json.load(open("config.json"))["scale"]
    print(json.dumps({"ms": 1.0 * scale * library.COST}))
"""
GATE = """
    kind: command
    metric: {name: ms, better: lower}
    repeats: 3
"""


@pytest.fixture
def checkouts(project):
    """A pull request that has changed nothing yet."""
    project.write("train.py", TRAIN)
    project.write("library.py", "COST = 1")
    project.write("unused.py", "")
    project.write("config.json", '{"scale": 1}')
    project.write("README.md", "A model.")
    project.write("notes.txt", "To do.")
    sides = "    matrix: {source: [.base, .]}\n    compare: {axis: source, fail_if: slower}\n"
    project.write("spec.yaml", f"{GATE}    command: [{sys.executable}, -S, train.py]\n{sides}")
    shutil.copytree(project.folder, project.folder / ".base")
    return project


@pytest.mark.parametrize(
    ("name", "old", "new", "cause"),
    [
        ("train.py", "1.0", "1.9", "the sides differ in train.py, and both got one copy"),
        ("config.json", "1", "2", "the sides differ in config.json, and both got one copy"),
        ("unused.py", "", "x = 1", "the sides differ in unused.py, which no trial read"),
        ("library.py", "1", "2", "the gate tripped: 1 slower"),
    ],
)
def test_a_change_trips_the_gate_or_is_named_as_unseen(checkouts, name, old, new, cause):
    assert jobs.measure(checkouts)["gate"] is None
    checkouts.edit(name, old, new)
    assert cause in jobs.measure(checkouts)["gate"]


def test_a_shared_copy_fails_the_gate_though_another_change_was_reached(checkouts):
    checkouts.edit("library.py", "COST", "OTHER = COST")
    checkouts.edit("config.json", "1", "2")
    assert "config.json, and both got one copy" in checkouts.run_warm(status=1)


def test_a_pull_request_without_code_and_one_whose_change_is_reached_pass(checkouts):
    checkouts.write("README.md", "A better model.")
    checkouts.write("notes.txt", "Done.")
    checkouts.write("build/lib/library.py", "COST = 1")
    with_bytecode = {"env": os.environ | {"PYTHONDONTWRITEBYTECODE": ""}}
    assert jobs.measure(checkouts, **with_bytecode)["gate"] is None
    checkouts.write("README.md", "The best model.")
    checkouts.edit("spec.yaml", "repeats", "# a comment\nrepeats")
    assert checkouts.plan()["to_run"] == 0
    checkouts.edit("library.py", "COST", "OTHER = COST")
    checkouts.write("unused.py", "x = 1")
    assert jobs.measure(checkouts, **with_bytecode)["gate"] is None


@pytest.mark.parametrize(
    ("reading", "added", "removed", "cause"),
    [
        ("import plugins.slow", "plugins/__init__.py plugins/slow.py", "", "plugins/__init__.py, plugins/slow.py, and"),
        ("open('override.json').read()", "override.json", "", "override.json, and both got one copy"),
        ("open('notes.txt').read()", "", "notes.txt", "notes.txt, which no trial read"),
        ("open('.env').read()", ".env", "", ".env, and both got one copy"),
        ("open('README.md', 'r+').read(); open('README.md', 'a').write('.')", "README.md", "", "README.md, and both"),
        ("open('data.bin').read()", "docs/conf.py tests/test_new.py", "", None),
    ],
)
def test_files_that_a_commit_adds_removes_or_hides(project, reading, added, removed, cause):
    def git(*commands):
        for command in commands:
            subprocess.run(
                f"git -c user.name=ci -c user.email=ci@localhost {command}".split(), cwd=project.folder, check=True
            )

    project.write("train.py", f"try:\n    {reading}\nexcept Exception:\n    pass\nprint('{{\"ms\": 1}}')")
    for name in ("notes.txt", ".env", "README.md"):
        project.write(name, "old")
    sides = "    matrix: {source: [.base, .]}\n    compare: {axis: source, fail_if: slower}\n"
    project.write("spec.yaml", f"{GATE}    command: [{sys.executable}, -S, train.py]\n{sides}")
    git("init -q", "add .", "commit -qm base", "worktree add -q --detach .base HEAD")
    for name in [*added.split(), "data.bin"]:
        project.write(name, "# new")
    git(f"add {added}" if added else f"rm -q {removed}")
    gate = jobs.measure(project)["gate"]
    assert cause in gate if cause else gate is None


def test_a_wheel_that_is_rebuilt_under_its_version_is_measured_again(project):
    venv.create(project.folder / "env", symlinks=True)
    packages = next(project.folder.glob("env/lib/*/site-packages"))
    project.write(packages / "mine.py", "")
    project.write(packages / "mine-1.0.dist-info/METADATA", "Name: mine\nVersion: 1.0")
    project.write(packages / "mine-1.0.dist-info/RECORD", "mine.py,sha256=one,0")
    project.write("spec.yaml", "kind: command\ncommand: [python, -c, import mine]\npython: env/bin/python\nrepeats: 1")
    jobs.measure(project)
    project.write(packages / "mine-1.0.dist-info/RECORD", "mine.py,sha256=two,0")
    assert reasons(project.plan()) == {"the build of mine changed"}


def test_each_side_can_run_in_its_own_folder(checkouts):
    checkouts.edit("spec.yaml", f"{sys.executable}, -S, train.py", 'sh, -c, "cd {source} && exec python train.py"')
    checkouts.edit("config.json", "1", "2")
    assert jobs.measure(checkouts)["gate"] == "the gate tripped: 1 slower"


def test_a_module_beside_the_script_that_hides_the_installed_ones_fails_the_gate(checkouts):
    for side, cost in (("old", 1), ("new", 2)):
        venv.create(checkouts.folder / side, symlinks=True)
        (next(checkouts.folder.glob(f"{side}/lib/*/site-packages")) / "library.py").write_text(f"COST = {cost}")
    sides = "matrix: {python: [old/bin/python, new/bin/python]}\n    compare: {axis: python, fail_if: slower}"
    checkouts.write("spec.yaml", f"{GATE}    command: [python, train.py]\n    {sides}")
    assert "the sides differ in library.py" in jobs.measure(checkouts)["gate"]


def planted(project, old, new):
    """A gate whose sides print these values in turn."""
    project.write("next.sh", 'echo >> $1.count; echo "{\\"ms\\": $(sed -n $(wc -l < $1.count)p $1.values)}"')
    for side, values in (("old", old), ("new", new)):
        project.write(f"{side}.values", "\n".join(map(str, values)))
    sides = "matrix: {side: [old, new]}\n    compare: {axis: side, fail_if: slower}"
    project.write("spec.yaml", f'{GATE}    command: [sh, next.sh, "{{side}}"]\n    {sides}')
    project.edit("spec.yaml", "repeats: 3", f"repeats: {len(old)}")


def test_a_cold_first_trial_does_not_hide_a_regression(project):
    planted(project, [30, *[1, 1.002, 1.001] * 3], [2, *[2.004, 2.001, 2.002] * 3])
    output = project.run_warm(status=1)
    assert "once the trials that stand apart are left out" in output and "× in round 1" in output
    assert "passed" not in output


def test_a_gate_that_could_miss_a_doubling_does_not_say_passed(project):
    planted(project, [30, *[1, 1.002, 1.001] * 3], [1, *[1.004, 1.001, 1.002] * 3])
    output = project.run_warm(status=3)
    assert "is undecided" in output and "× in round 1" in output and "passed" not in output
    assert "passed" not in project.report.read_text().partition("<script")[0]


@pytest.mark.parametrize(
    ("old", "new", "undecided"),
    [([1, 3, 0.5, 2], [2, 1, 3, 0.6], True), ([1, 1.02, 0.98, 1.01], [1.01, 0.99, 1.02, 1], False)],
)
def test_only_noise_leaves_a_gate_undecided(project, old, new, undecided):
    planted(project, old, new)
    manifest = jobs.measure(project)
    assert (manifest["gate"], bool(manifest["gate_undecided"])) == (None, undecided)
    assert not any("apart" in row["note"] for row in project.table("summary"))


def test_values_too_far_apart_for_a_ratio_keep_their_report(project):
    planted(project, [1e-200, 2e-200, 1.5e-200], [1e200, 2e200, 1.5e200])
    assert "Traceback" not in project.run_warm(status=1) and project.report.exists()
    row = project.headline("ms", "side")["new"]
    assert (float(row["value"]), row["ratio"]) == (pytest.approx(3 ** (1 / 3) * 1e200), "")
    assert "orders of magnitude" in row["note"]


@pytest.mark.parametrize("stopped", ["the trial", "the runner"])
def test_a_round_with_a_pause_is_measured_again(project, stopped):
    # The second trial waits to be paused.
    project.write("work.sh", "echo $1 >> calls; [ $(wc -l < calls) != 2 ] || { echo $$ > pid; sleep 1; }; sleep 0.1")
    project.write(
        "spec.yaml",
        'kind: command\ncommand: [sh, work.sh, "{side}"]\nmatrix: {side: [a, b]}\nrepeats: 1\ncompare: {axis: side}',
    )
    run, pid = jobs.start(project), project.folder / "pid"
    wait_until(lambda: pid.exists() and pid.read_text())
    victim = psutil.Process(int(pid.read_text()) if stopped == "the trial" else run.pid)
    victim.send_signal(signal.SIGSTOP)
    with pytest.raises(psutil.TimeoutExpired):
        victim.wait(2.5)
    victim.send_signal(signal.SIGCONT)
    warnings = [text for each in jobs.finish(run)["configurations"] for text in each["warnings"]]
    calls = (project.folder / "calls").read_text().split()
    assert len(calls) == 4 and calls[:2] == calls[2:]
    assert all(row["status"] == "ok" and float(row["seconds"]) < 1 for row in project.table("trials"))
    assert sum("so that round was measured again" in text for text in warnings) == 1


def test_a_trial_that_is_paused_every_time_gives_no_value(project):
    project.write("work.sh", "(sleep 0.7; kill -CONT $$) & kill -STOP $$; wait")
    project.write("spec.yaml", "kind: command\ncommand: [sh, work.sh]\nrepeats: 1")
    assert jobs.measure(project)["failed"] == 1
    (row,) = project.table("trials")
    assert (row["status"], row["seconds"]) == ("error", "") and "paused" in row["reason"]


def test_a_retry_does_not_hide_a_crash_and_a_repair_does(project):
    project.write(
        "work.sh", """[ $1 = old ] || [ -e crashed ] || { touch crashed; echo boom; exit 3; }; echo '{"ms": 1}'"""
    )
    sides = "matrix: {side: [old, new]}\n    compare: {axis: side, fail_if: slower}"
    project.write("spec.yaml", f'{GATE}    command: [sh, work.sh, "{{side}}"]\n    {sides}')
    assert jobs.measure(project)["failed"] == 1
    assert (
        "failed in an earlier attempt with the same code, before a retry (error: exited with status 3: boom)"
        in project.run_warm()
    )
    jobs.measure(project)
    assert "boom" in project.headline("ms", "side")["new"]["note"]
    project.edit("work.sh", "echo boom; ", "")
    jobs.measure(project)
    assert project.headline("ms", "side")["new"]["note"] == ""


def test_a_change_that_makes_one_case_unsupported_fails_the_gate(tmp_path):
    work = """
        from benchlib.core.contracts import Unsupported
        def inputs(size):
            if size > 9:
                raise Unsupported("too large")
            return (size,)
        def total(size):
            return sum(range(size))
    """
    spec = """
        kind: function
        function: work.py:total
        make_inputs: work.py:inputs
        min_seconds: 0.02
        repeats: 3
        matrix: {revision: [main, working-tree], size: [1, 5]}
        compare: {axis: revision, fail_if: slower, tolerance: 0.9}
    """
    project = Repository(tmp_path / "project")
    project.commit("Start", {"work.py": work, "spec.yaml": spec})
    project.edit("work.py", "size > 9", "size > 1")
    assert "size=5 is unsupported, though its baseline runs (too large)" in project.run_warm(status=1)
