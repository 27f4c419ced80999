"""What a checkout writes stays private, by an overlay, by Landlock or by copies."""

import os
import subprocess
import sys

import known_server
import pytest
from repository import PRINT_COST, SHELL_GATE, Repository, costs

METHODS = ["overlay", "landlock", "copy"]
ONE_TRIAL = "kind: command\ncommand: [sh, bench.sh]\nmetric: {name: cost, better: lower}\nrepeats: 1\nrevision: main\n"
# These limits hold only within the new namespaces.
AS_PLAIN_USER = ["unshare", "--map-user=1000", "--map-group=1000"]
AS_ROOT = ["unshare", "--map-root-user", "--mount", "sh", "-ec"]
WITHOUT_MOUNTS = [*AS_ROOT, 'echo 0 > /proc/sys/user/max_mnt_namespaces; exec "$@"', "sh"]
LARGE = 200 << 20


@pytest.fixture
def repository(tmp_path):
    repository = Repository(tmp_path / "project")
    repository.commit("First", {".gitignore": "out/\ndata\nresults/\n"})
    repository.write("out/model.pt", "7")
    repository.write("out/checkpoints/best.pt", "three weeks of training")
    return repository


def by(method):
    return os.environ | {"BENCHLIB_PRIVATE_WRITES": method}


def run_under(prefix, repository, status=0):
    command = [*prefix, sys.executable, "-m", "benchlib", "run", "spec.yaml"]
    done = subprocess.run(command, cwd=repository.folder, capture_output=True, text=True)
    assert done.returncode == status, done.stdout + done.stderr


def only_record(repository):
    (record,) = repository.records().values()
    return record


def large_file(path):
    path.parent.mkdir(exist_ok=True)
    with path.open("wb") as file:
        file.truncate(LARGE)
    return path


def plant_writers(repository):
    """The cost is what the script has written, and so shows that the write succeeded."""
    script = "set -e; test ! -e out/checkpoints; echo 5 > out/model.pt; echo x > out/new; echo x > kept/log\n"
    spec = SHELL_GATE + "    prepare: [rm, -rf, out/checkpoints]\n    writable: [kept]\n"
    repository.commit("Train", {"spec.yaml": spec, "bench.sh": script + PRINT_COST % "out/model.pt"})
    repository.edit("bench.sh", "echo 5", "echo 4")
    return repository.snapshot() | {repository.folder / "kept/log": b"x\n"}


@pytest.mark.parametrize("method", METHODS)
def test_writes_succeed_and_only_those_to_listed_paths_reach_the_users_tree(repository, method):
    expected = plant_writers(repository)
    repository.run_warm(env=by(method))
    assert costs(repository) == {"main": 5, "working-tree": 4}
    assert repository.snapshot() == expected


def test_a_user_without_privileges_gets_an_overlay(repository):
    plant_writers(repository)
    # No other method lets a write beside it succeed.
    large_file(repository.folder / "out/large")
    run_under(AS_PLAIN_USER, repository)
    assert costs(repository) == {"main": 5, "working-tree": 4}
    assert sorted(os.listdir(repository.folder / "out")) == ["checkpoints", "large", "model.pt"]
    assert (repository.folder / "out/model.pt").read_text() == "7"


@pytest.mark.parametrize("method", ["overlay", "landlock"])
def test_a_large_dataset_behind_a_link_is_read_in_place_and_cannot_be_harmed(repository, tmp_path, method):
    shard = large_file(tmp_path / "disk" / "shard")
    (repository.folder / "data").symlink_to(shard.parent)
    script = """echo "{\\"cost\\": $(stat -c %s data/shard)}"; true > data/shard; rm data/shard; touch data/new; true"""
    repository.commit("Read", {"spec.yaml": ONE_TRIAL, "bench.sh": script})
    repository.run_warm(env=by(method))
    assert only_record(repository)["metrics"]["cost"] == shard.stat().st_size == LARGE
    assert os.listdir(shard.parent) == ["shard"] and (repository.checkouts[0] / "data").is_symlink()


def test_where_mounts_are_forbidden_landlock_denies_a_write_and_names_the_fix(repository):
    large_file(repository.folder / "out/large")
    repository.commit("Write", {"spec.yaml": ONE_TRIAL, "bench.sh": "echo toy > out/model.pt"})
    run_under(WITHOUT_MOUNTS, repository, status=1)
    assert "list them under `unshared` or `writable`" in only_record(repository)["reason"]
    assert (repository.folder / "out/model.pt").read_text() == "7"


def test_with_copies_alone_what_is_large_is_refused_with_the_fix(repository):
    large_file(repository.folder / "data/shard")
    repository.commit("Read", {"spec.yaml": ONE_TRIAL, "bench.sh": PRINT_COST % "out/model.pt"})
    output = repository.run_warm(env=by("copy"), status=1)
    assert "to guard data, which cannot be copied; list what the benchmark needs under `writable`" in output
    for cost in (7, 8):  # a copy follows its original
        repository.write("out/model.pt", str(cost))
        repository.run_warm("spec.yaml", "--set", "unshared=[data]", "--set", "inputs=[out]", env=by("copy"))
        assert repository.headline("cost", "metric")["cost"]["value"] == str(cost)


@pytest.mark.slow
def test_a_disk_that_is_mounted_within_the_repository_is_seen_and_guarded(repository, tmp_path):
    (tmp_path / "disk").mkdir()
    (tmp_path / "disk/size").write_text("3")
    (repository.folder / "data").mkdir()
    script = PRINT_COST % "data/size" + "rm data/size out/model.pt"
    repository.commit("Read", {"spec.yaml": ONE_TRIAL, "bench.sh": script})
    run_under([*AS_ROOT, 'mount --bind ../disk data; exec "$@"', "sh"], repository)
    assert only_record(repository)["metrics"]["cost"] == 3
    assert (tmp_path / "disk/size").exists() and (repository.folder / "out/model.pt").exists()


def test_a_build_and_a_full_path_do_not_reach_the_users_tree(repository):
    build = """build: [sh, -c, 'cd $BENCHLIB_SPEC_FOLDER && rm -r out .git/HEAD']"""
    script = f"set -e; rm {repository.folder}/.gitignore\n" + PRINT_COST % "out/model.pt"
    repository.commit("Build", {"spec.yaml": ONE_TRIAL + build, "bench.sh": script})
    before = repository.snapshot()
    repository.run_warm()
    assert only_record(repository)["metrics"]["cost"] == 7 and repository.snapshot() == before


@pytest.mark.parametrize(("forks", "start"), [(True, "forked"), pytest.param(False, "fresh", marks=pytest.mark.slow)])
def test_a_function_and_its_imports_write_privately(repository, forks, start):
    spec = f"kind: function\nfunction: bench.py:save\nmin_seconds: 0.01\nrepeats: 1\nfork_server: {forks}\n"
    code = (
        "import os\nos.remove('out/checkpoints/best.pt')\ndef save(): return open('out/model.pt', 'w').write('toy')\n"
    )
    repository.commit("Save", {"spec.yaml": spec + "revision: main", "bench.py": code})
    before = repository.snapshot()
    repository.run_warm()
    assert only_record(repository)["observed"]["start"] == start and repository.snapshot() == before


@pytest.mark.slow
def test_a_server_writes_privately(repository):
    repository.write("tokenizer.json", known_server.tokenizer_json())
    server = ["sh", "-c", 'echo toy > out/model.pt && exec "$@"', "sh", *known_server.command("--ttft-ms", 1000)]
    spec = f"kind: serve\nmodel: known\ntokenizer: tokenizer.json\nserver: {server}\nrevision: main\n"
    repository.commit("Serve", {"spec.yaml": spec + "repeats: 1\nrequests: 2\nwarmup: 0\nconcurrency: 2\n"})
    repository.run_warm()
    assert only_record(repository)["status"] == "ok" and (repository.folder / "out/model.pt").read_text() == "7"


def test_a_run_outside_a_checkout_writes_to_the_users_tree(repository):
    repository.write("spec.yaml", "kind: command\ncommand: [sh, -c, 'echo toy > out/model.pt']\nrepeats: 1\n")
    repository.run_warm()
    assert (repository.folder / "out/model.pt").read_text() == "toy\n"
