"""What a checkout gets that is not plainly in git: the user's results, caches and binaries, and filtered files."""

import os
import shutil
from pathlib import Path

import pytest
from project import require
from repository import PRINT_COST, SHELL_GATE, Repository, costs

# Only the repository then defines filters.
NO_OTHER_SETTINGS = {"GIT_CONFIG_NOSYSTEM": "1", "GIT_CONFIG_GLOBAL": os.devnull}
COMMITS = SHELL_GATE.replace("[main, working-tree]", "[main~1, main]")


@pytest.fixture
def repository(tmp_path, monkeypatch):
    for name, value in NO_OTHER_SETTINGS.items():
        monkeypatch.setenv(name, value)
    repository = Repository(tmp_path / "project")
    repository.commit("First", {".gitignore": "cache/\ndata/\nresults/\nkey\n"})
    return repository


@pytest.mark.parametrize("method", ["overlay", pytest.param("copy", marks=pytest.mark.slow)])
def test_the_users_own_files_in_results_reach_a_checkout_and_benchlibs_do_not(repository, method):
    own = ["results/a", "results/data/b", "results/mine/c", "results/spec/d"]
    script = f"set -e; cat {' '.join(own)} > sum\n" + PRINT_COST % "sum"
    repository.commit("Read", {"spec.yaml": SHELL_GATE, "bench.sh": script})
    for digit, name in enumerate(own, 1):
        repository.write(name, str(digit))
    for repeats in (3, 4):  # the second run meets the first one's output
        variables = os.environ | {"BENCHLIB_PRIVATE_WRITES": method}
        repository.run_warm("spec.yaml", "--set", f"repeats={repeats}", env=variables)
    assert costs(repository) == {"main": 1234, "working-tree": 1234}
    assert sorted(os.listdir(repository.checkouts[0] / "results")) == ["a", "data", "mine", "spec"]


def plant_cache(repository, test="-e cache/plan"):
    script = f"test {test} || {{ mkdir -p cache; sh model.sh > cache/plan; }}\n" + PRINT_COST % "data/unit cache/plan"
    repository.commit("Plan", {"spec.yaml": SHELL_GATE, "bench.sh": script, "model.sh": "printf 0"})
    repository.write("data/unit", "1")
    repository.write("cache/plan", "0")


@pytest.mark.parametrize(
    ("method", "test"),
    [
        ("overlay", "-e cache/plan"),
        pytest.param("overlay", "-d cache", marks=pytest.mark.slow),
        pytest.param("landlock", "-e cache/plan", marks=pytest.mark.slow),
        pytest.param("copy", "-d cache", marks=pytest.mark.slow),
    ],
)
def test_an_ignored_cache_fails_the_gate_and_the_fix_shows_the_slowdown(repository, method, test):
    plant_cache(repository, test)
    repository.write("model.sh", "printf 00")
    before, variables = repository.snapshot(), os.environ | {"BENCHLIB_PRIVATE_WRITES": method}
    output = repository.run_warm(status=1, env=variables)
    assert f"could not see the change: the revisions got your own {test.split()[1]}, which each would make" in output
    fix = output.split("for a cache write `")[1].split("`")[0].replace(": ", "=")
    assert "The gate tripped: 1 slower" in repository.run_warm("spec.yaml", "--set", fix, status=1, env=variables)
    assert costs(repository) == {"main": 10, "working-tree": 100} and repository.snapshot() == before


@pytest.mark.slow
def test_a_writable_cache_hides_no_slowdown_either(repository):
    plant_cache(repository)
    repository.write("model.sh", "printf 00")
    assert "got your own cache/plan" in repository.run_warm("spec.yaml", "--set", "writable=[cache]", status=1)
    assert (repository.folder / "cache/plan").read_text() == "0"


def test_a_cache_that_all_revisions_would_make_alike_fails_no_gate(repository):
    plant_cache(repository)
    repository.write("model.sh", "printf 0 # a comment")
    assert "The gate passed" in repository.run_warm()


def test_rivals_from_two_source_folders_may_not_share_a_cache(project):
    script = "test -e plan || sh $1/model.sh > plan; cat $1/model.sh > /dev/null\n" + PRINT_COST % "plan"
    spec = SHELL_GATE.replace("[main, working-tree]", "[old, new]").replace("revision", "source")
    project.write("spec.yaml", spec.replace("[sh, bench.sh]", "[sh, bench.sh, '{source}']"))
    project.write("bench.sh", script)
    project.write("old/model.sh", "echo 1")
    project.write("new/model.sh", "echo 4")
    plan = project.write("plan", "1")
    assert "the sides share plan, which each would make differently" in project.run_warm(status=1)
    assert plan.read_text() == "1"
    project.write("new/model.sh", "echo 1 # a comment")
    assert "The gate passed" in project.run_warm()


def test_a_script_may_not_start_a_binary_that_the_build_leaves_out(repository):
    spec = SHELL_GATE + "    build: [touch, work.o]\n"
    repository.commit("Work", {"spec.yaml": spec, "bench.sh": "data/work\n" + PRINT_COST % "cost", "work.c": ""})
    repository.write("cost", "1")
    repository.write("data/work", Path("/bin/true").read_bytes()).chmod(0o755)
    repository.write("work.c", "// new")
    assert "data/work is your own untracked program" in repository.run_warm(status=1)
    assert "The gate passed" in repository.run_warm("spec.yaml", "--set", "inputs=[data/work]")


def test_files_of_git_lfs_have_their_content_and_a_missing_one_gets_the_fix(repository):
    require(shutil.which("git-lfs"), "git-lfs")
    repository.git("lfs", "install", "--local")
    files = {".gitattributes": "cost filter=lfs -text\n", "spec.yaml": COMMITS, "bench.sh": PRINT_COST % "cost"}
    repository.commit("Fast", files | {"cost": "10"})
    repository.commit("Slow", {"cost": "40"})
    assert repository.git("show", "main:cost").startswith("version ")
    before = repository.snapshot()
    repository.run_warm(status=1)
    assert costs(repository) == {"main~1": 10, "main": 40} and repository.snapshot() == before
    repository.call_warm("clean", "--trials")
    shutil.rmtree(repository.folder / ".git/lfs/objects")
    assert f"run `git lfs fetch origin {repository.git('rev-parse', 'main~1')}`" in repository.run_warm(status=1)


def test_a_filter_finds_its_key_and_its_failure_shows_no_password(repository):
    cipher = 'P=hunter2; key=$(cat key) && shift=$(cat "$(git rev-parse --git-dir)/shift") && tr'
    repository.git("config", "filter.crypt.clean", f"{cipher} $key $shift")
    repository.git("config", "filter.crypt.smudge", f"{cipher} $shift $key")
    repository.write("key", "0-9")
    repository.write(".git/shift", "a-j")
    files = {".gitattributes": "cost filter=crypt\n", "spec.yaml": COMMITS, "bench.sh": PRINT_COST % "cost"}
    repository.commit("Fast", files | {"cost": "10"})
    repository.commit("Slow", {"cost": "40"})
    assert repository.git("show", "main:cost") == "ea"
    repository.run_warm(status=1)
    assert costs(repository) == {"main~1": 10, "main": 40}
    repository.call_warm("clean", "--trials")
    (repository.folder / "key").unlink()
    output = repository.run_warm(status=1)
    assert "git could not write cost through its filter" in output and "hunter2" not in output
