"""What a checkout gets that is not plainly in git: the user's results, caches and binaries, and filtered files."""

import os
import shutil
import string
import subprocess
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
    fix = advice(output)
    assert fix == f"unshared=[{test.split()[1]}]"
    assert "The gate tripped" in repository.run_warm("spec.yaml", "--set", fix, status=1, env=variables)
    assert costs(repository) == {"main": 10, "working-tree": 100} and repository.snapshot() == before


@pytest.mark.slow
def test_a_writable_cache_hides_no_slowdown_either(repository):
    plant_cache(repository)
    repository.write("model.sh", "printf 00")
    assert advice(repository.run_warm("spec.yaml", "--set", "writable=[cache]", status=1)) == "unshared=[cache/plan]"
    assert (repository.folder / "cache/plan").read_text() == "0"


def test_a_cache_that_all_revisions_would_make_alike_fails_no_gate(repository):
    plant_cache(repository)
    repository.write("model.sh", "printf 0 # a comment")
    assert "The gate passed" in repository.run_warm()


def advice(output):
    return output.split("for a cache write `")[1].split("`")[0].replace(": ", "=")


# Each script leaves the cost in $cost, from data/in.txt and from what model.sh printed when its cache was made.
HIDING = {
    "beside its data": """
        unit=$(cat data/in.txt); test -e data/made.txt || sh model.sh > data/made.txt
        cost=$unit$(cat data/made.txt)""",
    "in two stages": """
        first() { test -e cache/a.json || sh model.sh > cache/a.json; cat data/in.txt cache/a.json; }
        test -e cache/b.pkl || first > cache/b.pkl; cost=$(cat cache/b.pkl)""",
    "of each file found": """
        cost=1; for name in $(find data/ -name in.txt); do
            test -e $name.txt || { cat $name; sh model.sh; } > $name.txt; cat $name; cost=$(cat $name.txt); done""",
    "written along with another": """
        test -e data/index || { echo 1 > data/index; sh model.sh > data/made.bin; }
        cost=$(cat data/in.txt data/made.bin); cat data/index""",
}


@pytest.mark.parametrize(
    ("case", "method"),
    [
        *((case, "overlay") for case in list(HIDING)[:2]),
        *(pytest.param(case, "overlay", marks=pytest.mark.slow) for case in list(HIDING)[2:]),
        pytest.param("in two stages", "copy", marks=pytest.mark.slow),
    ],
)
def test_a_cache_is_found_wherever_it_hides_a_slowdown(repository, case, method):
    script = f"set -e; mkdir -p cache\n{HIDING[case]}\necho; printf '{{\"cost\": %s}}' $cost"
    repository.commit("Plan", {"spec.yaml": SHELL_GATE, "bench.sh": script, "model.sh": "printf 0"})
    repository.write("data/in.txt", "1")
    subprocess.run(["sh", "bench.sh"], cwd=repository.folder, check=True)
    repository.write("model.sh", "printf 00")
    variables = os.environ | {"BENCHLIB_PRIVATE_WRITES": method}
    fix = advice(repository.run_warm(status=1, env=variables))
    assert "The gate tripped" in repository.run_warm("spec.yaml", "--set", fix, status=1, env=variables)
    assert costs(repository) == {"main": 10, "working-tree": 100}


@pytest.mark.slow
@pytest.mark.parametrize("endings", [string.ascii_lowercase, range(26)], ids=["letters", "numbers"])
def test_a_gate_does_not_pass_on_files_that_were_left_unchecked(repository, endings):
    names = [f"data/part-{ending}.txt" for ending in endings]
    script = f"set -e; cat {' '.join(names)} model.sh > /dev/null\n" + PRINT_COST % names[0]
    repository.commit("Read", {"spec.yaml": SHELL_GATE, "bench.sh": script, "model.sh": ""})
    for name in [*names, "model.sh"]:
        repository.write(name, "1")
    if endings == string.ascii_lowercase:
        assert "could not tell from a cache" in repository.run_warm(status=1)
        repository.edit("spec.yaml", "repeats: 3", "repeats: 3\ninputs: [data]")
    assert "The gate passed" in repository.run_warm()


@pytest.mark.parametrize("pack", ["gzip -c plan > cache/plan", "python -m zipfile -c cache/plan plan"])
@pytest.mark.slow
def test_an_archive_counts_by_what_it_holds(repository, pack):
    # Each making gets a time of its own.
    make = "sh model.sh > plan; touch -d @$((1600000000 + 2 * $$)) plan; " + pack
    script = f"test -e cache/plan || {{ {make}; }}; cat cache/plan > /dev/null\n" + PRINT_COST % "cost"
    repository.commit("Plan", {"spec.yaml": SHELL_GATE, "bench.sh": script, "model.sh": "printf 0", "cost": "1"})
    repository.write("cache/plan", "old")
    repository.write("model.sh", "printf 0 # a comment")
    assert "The gate passed" in repository.run_warm()
    repository.write("model.sh", "printf 00")
    assert "got your own cache/plan" in repository.run_warm(status=1)


@pytest.mark.slow
def test_a_cache_with_a_timestamp_proves_nothing_and_the_fix_lets_the_gate_pass(repository):
    script = "test -e cache/plan || { mkdir -p cache; date +%N > cache/plan; }; cat cache/plan model.sh\n"
    files = {"bench.sh": script + "echo\n" + PRINT_COST % "cost", "model.sh": "", "cost": "1"}
    repository.commit("Plan", {"spec.yaml": SHELL_GATE, **files})
    repository.write("cache/plan", "0")
    repository.write("model.sh", "# a comment")
    assert "if only by a timestamp" in (output := repository.run_warm(status=1))
    assert "The gate passed" in repository.run_warm("spec.yaml", "--set", advice(output))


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


@pytest.mark.slow
def test_declared_data_does_not_crowd_an_older_cache_out_of_the_search(repository):
    plant_cache(repository)
    repository.edit("spec.yaml", "repeats: 3", "repeats: 3\ninputs: [cache/part-*]")
    for number in range(600):
        repository.write(f"cache/part-{number}", "1")
    repository.write("model.sh", "printf 00")
    assert advice(repository.run_warm(status=1)) == "unshared=[cache/plan]"
