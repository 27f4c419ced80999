"""Gates on git revisions. The programs print a cost that follows from their files, so every ratio is known."""

import json
import os
import signal
import subprocess
import sys
import venv
import zipfile
from pathlib import Path

import psutil
import pytest
from project import Project, wait_until
from repository import PRINT_COST, SHELL_GATE, Repository, costs

GATE = """
    kind: command
    command: [python, -S, bench.py]
    build: [cc, -o, work, work.c]
    metric: {name: cost, better: lower}
    matrix: {revision: [main, working-tree]}
    compare: {axis: revision, fail_if: slower}
"""
FILES = {
    "bench.py": """
        import os, helper
        # The factors come from four places, and from data that git does not track.
        cost = 1 * helper.FACTOR * int(open("conf/run.cfg").read()) * int(os.popen("./work").read())
        print('{"cost": %d}' % (cost * int(open("data/size").read())))
    """,
    "helper.py": "FACTOR = 1\n",
    "conf/run.cfg": "1\n",
    "work.c": '#include <stdio.h>\nint main() { puts("1"); }\n',
    ".gitignore": "work\ndata/\n",
}


@pytest.fixture
def repository(tmp_path):
    return Repository(tmp_path / "project")


@pytest.fixture
def simple(repository):
    repository.commit("First", {"spec.yaml": SHELL_GATE, "bench.sh": PRINT_COST % "cost", "cost": "10"})
    return repository


@pytest.mark.parametrize(
    ("name", "old", "new", "factor"),
    [
        ("bench.py", "cost = 1", "cost = 2", 2),
        pytest.param("helper.py", "1", "2", 2, marks=pytest.mark.slow),
        pytest.param("conf/run.cfg", "1", "2", 2, marks=pytest.mark.slow),
        ("work.c", '"1"', '"2"', 2),
        ("bench.py", "four places", "several places", 1),
    ],
)
def test_a_gate_trips_on_a_slowdown_anywhere_and_passes_on_a_comment(repository, name, old, new, factor):
    repository.commit("First", FILES | {"spec.yaml": GATE})
    repository.write("data/size", "10")
    repository.write("work", "the user's own build, which is out of date")
    repository.edit(name, old, new)
    before = repository.snapshot()
    output = repository.run_warm("spec.yaml", "--set", "repeats=3", status=int(factor > 1))
    assert costs(repository) == {"main": 10, "working-tree": 10 * factor}
    assert ("The gate tripped" if factor > 1 else "The gate passed") in output
    assert repository.snapshot() == before


@pytest.mark.slow
def test_revisions_are_keyed_by_content_and_clean_removes_their_checkouts(simple):
    first = simple.git("rev-parse", "HEAD")
    simple.write("cost", "5")
    assert "2 checkouts to prepare, then up to 6 trials" in simple.quick("plan", "spec.yaml")
    assert not (simple.folder / "results").exists()
    simple.run()
    assert f"main ({first[:7]} First)" in simple.report.read_text()
    facts = {(each["observed"]["commit"], each["observed"]["commit_subject"]) for each in simple.records().values()}
    assert facts == {(first, "First"), (f"{first}+changes", "First")}

    records = simple.records()
    simple.git("switch", "--quiet", "--create", "quicker")
    second = simple.commit("Halve the cost")
    committed = ("spec.yaml", "--set", "revision=[main, quicker]")
    assert simple.plan(*committed)["cached"] == 6
    assert "2 checkouts" in simple.call_warm("clean")
    assert not simple.checkouts and (simple.folder / "cost").exists()
    simple.run_warm(*committed)
    assert simple.records() == records
    assert simple.headline("cost", "revision")["quicker"]["revision.commit"] == second
    simple.call_warm("clean", "spec.yaml")
    assert not simple.checkouts


def test_a_clean_working_tree_passes_against_its_own_commit(simple):
    output = simple.run_warm()
    assert "The gate passed" in output and "both revisions have the same content" in output
    assert len(simple.records()) == 6 and len(simple.checkouts) == 1


def test_a_function_is_imported_from_its_revision_and_gets_no_such_setting(repository):
    spec = """
        kind: function
        function: bench.py:answer
        make_inputs: bench.py:inputs
        min_seconds: 0.01
        repeats: 1
        matrix: {revision: [main, working-tree]}
        compare: {axis: revision}
    """
    repository.commit("First", {"lib/sums.py": "ANSWER = 1\n"})
    repository.write("marks/spec.yaml", spec.replace("repeats", "source: ../lib\n        repeats"))
    repository.write(
        "marks/bench.py", "import sums\ndef inputs(): return (1,)\ndef answer(x): return x * sums.ANSWER\n"
    )
    repository.write("lib/sums.py", "ANSWER = 2\n")
    assert "it returns another result than its baseline" in repository.run_warm("marks/spec.yaml", status=1)


@pytest.mark.slow
def test_revisions_share_the_conversion_of_their_data(repository):
    spec = "kind: loader\ndataset: {name: random, samples: 8, size: 16}\nimage_size: 8\nworkers: 0\nepochs: 1\n"
    repository.commit("First", {"spec.yaml": spec + "repeats: 1\nmatrix: {revision: [main, working-tree]}\n", "a": "1"})
    repository.write("a", "2")
    assert repository.run_warm().count("converting random") == 1
    assert [each["status"] for each in repository.records().values()] == ["ok", "ok"]


def _environment(repository):
    venv.create(repository.folder / ".venv", symlinks=True)
    repository.commit(
        "First",
        {
            "spec.yaml": SHELL_GATE.replace("[sh, bench.sh]", "[python, bench.py]\n    python: .venv/bin/python"),
            "bench.py": """import pkg\nprint('{"cost": %d}' % pkg.COST)\n""",
            "src/pkg/__init__.py": "COST = 10\n",
        },
    )
    repository.write("src/pkg/__init__.py", "COST = 20\n")
    return ".venv/lib/python{}.{}/site-packages".format(*sys.version_info)


def test_an_editable_install_leads_each_revision_to_its_own_code(repository):
    repository.write(f"{_environment(repository)}/pkg.pth", str(repository.folder / "src"))
    repository.run_warm(status=1)
    assert costs(repository) == {"main": 10, "working-tree": 20}


def _install_with_finder(repository, packages, folder, tmp_path):
    """As pip would, from the wheel that setuptools makes for a package outside `src`."""
    layout = f'packages = ["pkg"]\npackage-dir = {{pkg = "{folder}"}}'
    repository.write("pyproject.toml", f'[project]\nname = "thing"\nversion = "1"\n[tool.setuptools]\n{layout}\n')
    build = f"from setuptools import build_meta; build_meta.build_editable({str(tmp_path)!r})"
    subprocess.run([sys.executable, "-c", build], cwd=repository.folder, check=True, capture_output=True)
    with zipfile.ZipFile(next(tmp_path.glob("*.whl"))) as wheel:
        assert any(name.endswith("_finder.py") for name in wheel.namelist())
        wheel.extractall(repository.folder / packages)
    origin = {"url": repository.folder.as_uri(), "dir_info": {"editable": True}}
    repository.write(f"{packages}/thing-1.dist-info/direct_url.json", json.dumps(origin))


@pytest.mark.parametrize("folder", ["lib/pkg", pytest.param("lib/named_otherwise", marks=pytest.mark.slow)])
def test_an_import_finder_leads_each_revision_to_its_own_code(repository, tmp_path, folder):
    packages = _environment(repository)
    repository.git("rm", "-rf", "src")
    repository.commit("Fast", {f"{folder}/__init__.py": "COST = 10\n"})
    repository.write(f"{folder}/__init__.py", "COST = 20\n")
    _install_with_finder(repository, packages, folder, tmp_path)
    assert "The gate tripped" in repository.run_warm(status=1)
    assert costs(repository) == {"main": 10, "working-tree": 20}


@pytest.mark.slow
def test_a_bisection_and_a_history_see_through_an_import_finder(repository, tmp_path):
    packages = _environment(repository)
    repository.git("rm", "-rf", "src")
    good = repository.commit("Fast", {"lib/pkg/__init__.py": "COST = 10\n"})
    slow = repository.commit("Slow", {"lib/pkg/__init__.py": "COST = 20\n"})
    repository.commit("Docs", {"README": ""})
    _install_with_finder(repository, packages, "lib/pkg", tmp_path)
    for words in (["bisect", "spec.yaml", good, "main"], ["history", "spec.yaml", f"{good}..main"]):
        assert f'The commit "{slow[:7]} Slow" made it slower' in repository.call_warm(*words)


@pytest.mark.parametrize(
    "lines", ["[python, bench.py]\n    python: ../env/bin/python", "[../env/bin/python, bench.py]"]
)
def test_a_relative_python_outside_the_repository_is_found(repository, tmp_path, lines):
    venv.create(tmp_path / "env", symlinks=True)
    script = """import sys\nprint('{"cost": %d}' % len(sys.prefix))\n"""
    spec = SHELL_GATE.replace("[sh, bench.sh]", lines).replace("[main, working-tree]", "[main]")
    repository.commit("First", {"spec.yaml": spec.partition("    compare")[0], "bench.py": script})
    repository.run_warm("spec.yaml", "--set", "repeats=1")
    assert [record["metrics"]["cost"] for record in repository.records().values()] == [len(str(tmp_path / "env"))]


def test_a_gate_fails_where_both_sides_import_one_installed_copy(repository):
    packages = _environment(repository)
    repository.write(f"{packages}/pkg/__init__.py", "COST = 10\n")
    repository.write(f"{packages}/pkg-1.dist-info/RECORD", "pkg/__init__.py,,\n")
    repository.write(f"{packages}/pkg-1.dist-info/METADATA", "Name: pkg\nVersion: 1\n")
    assert "src/pkg/__init__.py, and both import one installed copy" in repository.run_warm(status=1)


def test_a_gate_fails_where_a_path_leads_out_of_the_checkout(simple):
    simple.commit("Use a full path", {"bench.sh": PRINT_COST % (simple.folder / "cost")})
    simple.write("cost", "20")
    assert "differ in cost, and read the working tree's copy" in simple.run_warm(status=1)


def test_a_change_that_no_trial_reads_is_noted_and_fails_the_gate_only_if_it_needs_a_build(simple):
    simple.commit("More", {"other.py": "", "work.c": ""})
    simple.write("other.py", "# new")
    assert "differ in other.py, which no trial read" in simple.run_warm()
    simple.write("work.c", "// new")
    assert "differ in work.c, which nothing compiled" in simple.run_warm(status=1)
    assert len(simple.checkouts) == 2  # that of the first edit has gone


def test_a_change_that_is_read_does_not_excuse_one_that_was_not_compiled(simple):
    simple.commit("More", {"work.c": ""})
    simple.write("work.c", "// new")
    simple.write("bench.sh", "# new\n" + PRINT_COST % "cost")
    assert "differ in work.c, which nothing compiled" in simple.run_warm(status=1)


@pytest.mark.parametrize("step", ["build: [touch, work.o]", "prepare: [cp, work.c, out/work]"])
def test_the_users_own_binary_is_neither_measured_nor_overwritten(repository, step):
    spec = f"kind: command\ncommand: [out/work]\n{step}\nrepeats: 1\nmatrix: {{revision: [main, working-tree]}}"
    repository.commit("First", {"spec.yaml": spec + "\ncompare: {axis: revision}", "work.c": "", ".gitignore": "out"})
    repository.write("out/work", Path("/bin/true").read_bytes()).chmod(0o755)
    repository.write("work.c", "// new")
    before = repository.snapshot()
    assert "out/work is your own untracked program" in repository.run_warm(status=1)
    assert repository.snapshot() == before


def test_a_gate_names_what_would_let_a_change_pass(simple):
    simple.write("forgotten.py", "")
    output = simple.run_warm("spec.yaml", "--set", "compare.watch=[peak_memory]", status=1)
    assert "got the untracked forgotten.py" in output and "did you mean peak_memory_bytes?" in output
    simple.edit("spec.yaml", "[main, working-tree]", "[working-tree, main]")
    assert "spec.yaml:5: the first revision is the baseline" in simple.quick("check", "spec.yaml", status=2)


def test_a_failed_build_fails_the_gate_and_is_tried_again(simple, tmp_path):
    simple.write("cost", "9")
    build = ("spec.yaml", "--set", f"build=[sh, -c, 'echo x >> {tmp_path}/builds; cat {tmp_path}/compiler']")
    assert "the build failed: " in (output := simple.run_warm(*build, status=1)) and "compiler: No such" in output
    (tmp_path / "compiler").touch()
    for _ in range(2):
        simple.run_warm(*build)
        assert len((tmp_path / "builds").read_text().split()) == 4


@pytest.mark.slow
def test_another_compiler_or_other_flags_build_the_baseline_again(simple, tmp_path):
    (compiler := tmp_path / "cc").touch(0o755)
    simple.commit("Build", {"spec.yaml": SHELL_GATE + "    build: [sh, -c, 'cc > cost']\n"})
    for version, flags in [(1, 0), (2, 0), (2, 5)]:
        if not flags:
            compiler.write_text(f"#!/bin/sh\necho {version}$CFLAGS")
        simple.write("change", f"{version}{flags}")
        simple.git("add", "change")
        simple.run_warm(env=os.environ | {"PATH": f"{tmp_path}:{os.environ['PATH']}", "CFLAGS": flags})
        assert set(costs(simple).values()) == {10 * version + flags}


@pytest.mark.slow
@pytest.mark.parametrize("moment", ["checkout", "build"])
def test_the_same_command_recovers_from_a_kill(simple, tmp_path, moment):
    hold, held = tmp_path / "hold", tmp_path / "held"
    wait = f"if test -e {hold}; then touch {held}; sleep 60; fi"
    build = f"test ! -e half && touch half; ok=$?; {wait if moment == 'build' else 'true'}; exit $ok"
    simple.commit("Build", {"build.sh": build, ".gitattributes": "cost filter=slow\n"})
    simple.write("cost", "20")
    settings = tmp_path / "gitconfig"
    settings.write_text(f'[filter "slow"]\nsmudge = "{wait}; cat"\n' if moment == "checkout" else "")
    words, variables = ("spec.yaml", "--set", "build=[sh, build.sh]"), os.environ | {"GIT_CONFIG_GLOBAL": str(settings)}
    hold.touch()
    run = simple.start("run", *words, env=variables)
    wait_until(held.exists)
    for each in [run, *psutil.Process(run.pid).children(recursive=True)]:
        each.send_signal(signal.SIGKILL)
    run.communicate()
    hold.unlink()
    simple.run_warm(*words, env=variables, status=1)
    assert costs(simple) == {"main": 10, "working-tree": 20}
    assert len(simple.checkouts) == 2


def test_submodules_are_checked_out_at_each_revisions_commit(simple, tmp_path):
    inner = Repository(tmp_path / "inner")
    inner.commit("Inner", {"cost": "10"})
    simple.git("submodule", "add", inner.folder, "inner")
    simple.commit("Use the submodule", {"bench.sh": PRINT_COST % "inner/cost"})
    simple.write("inner/cost", "30")
    simple.run_warm(status=1)
    assert costs(simple) == {"main": 10, "working-tree": 30}

    simple.git("clone", simple.folder, tmp_path / "clone")
    refusal = Project(tmp_path / "clone").quick("check", "spec.yaml", status=2)
    assert "spec.yaml:5: the submodule inner is not checked out; run `git submodule update --init" in refusal


def test_a_shallow_clone_works_and_what_it_lacks_gets_the_fix(simple, tmp_path):
    simple.git("switch", "--quiet", "--create", "topic")
    simple.commit("Second", {"cost": "20"})
    simple.git("clone", "--depth=1", simple.folder.as_uri(), tmp_path / "clone")
    clone, gate = Repository(tmp_path / "clone"), ("spec.yaml", "--set", "revision=[origin/main, working-tree]")
    assert "git fetch --unshallow" in clone.quick("check", "spec.yaml", "--set", "revision=HEAD~1", status=2)
    fix = clone.quick("check", *gate, status=2).split("`")[-2]
    clone.git(*fix.split()[1:])
    clone.run_warm(*gate, status=1)
    assert costs(clone) == {"origin/main": 10, "working-tree": 20}


@pytest.mark.parametrize(
    ("line", "refusal"),
    [
        ("revision: mian", "spec.yaml:3: git knows no commit `mian`; name a branch"),
        ("revision: --all", "spec.yaml:3: git knows no commit `--all`"),
        ("revision: main..main", "spec.yaml:3: git knows no commit `main..main`"),
        ("revison: main", "did you mean revision?"),
        ("build: make all", "spec.yaml:3: build must be a list"),
        ("build: [make all]", "spec.yaml:3: no shell splits `make all`"),
        ("revision: main\nwritable: [..]", "spec.yaml:4: `..` is no untracked path in the repository"),
        ("revision: main\nwritable: [cost]", "spec.yaml:4: git tracks cost, so each revision has its own"),
        ("revision: main\nwritable: [log.txt]", "spec.yaml:4: there is no `log.txt`; create the file"),
        ("revision: main\nwritable: [out]\nunshared: [out/a]", "spec.yaml:5: `out/a` is shared through `writable`"),
        ("build: [make, '{goal}']", "spec.yaml:3: {goal} has no value"),
        ("build: [make, '{revision}']\nrevision: main", "spec.yaml:3: {revision} cannot be a placeholder"),
    ],
)
def test_mistakes_get_their_line_and_a_fix(simple, line, refusal):
    simple.write("spec.yaml", f"kind: command\ncommand: [sh, bench.sh]\n{line}\n")
    assert refusal in simple.quick("check", "spec.yaml", status=2)


def test_a_revision_needs_a_repository(project):
    project.write("spec.yaml", "kind: kernel\nkernel: {name: gemm, m: 2, n: 2, k: 2}\nrevision: main\n")
    assert "spec.yaml:3: " in (refusal := project.quick("check", "spec.yaml", status=2))
    assert "is in no git repository" in refusal
