"""Traps that people have reported, each planted."""

import os
import shutil
import subprocess
import sys
import tempfile

import pytest
from libraries import chosen
from project import require

from benchlib.ml.datasets.random import Random
from benchlib.testing import samples

SMALL = "kind: loader\ndataset: {name: random, size: 8, samples: 200}\nbatch_size: 8\nrepeats: 1\n"


def in_namespace(project, flags, *command):
    """Run with mounts or a network of its own."""
    require(not subprocess.run(["unshare", "--map-root-user", *flags, "true"]).returncode, "user namespaces")
    words = ["unshare", "--map-root-user", *flags, *command, sys.executable, "-m", "benchlib", "run", "spec.yaml"]
    return subprocess.run(words, cwd=project.folder, capture_output=True, text=True)


@pytest.mark.parametrize("loader", chosen("webdataset", "squirrel", "datasets", "hub"))
def test_fewer_shards_than_workers(project, loader):
    project.write("spec.yaml", f"{SMALL}loader: {{name: {loader}, shard_size: 1000}}\nworkers: 2")
    assert "fewer shards (1) than workers over all ranks (2); lower `loader.shard_size`" in project.run_warm()


def test_workers_confined_to_one_core_by_an_import(project):
    project.write(
        "binds.py",
        """
        import os

        os.register_at_fork(after_in_child=lambda: os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]))

        def same(image):
            return image
        """,
    )
    project.write("spec.yaml", f"{SMALL}workers: 2\nmatrix: {{transform: [standard, binds.py:same]}}")
    assert "confined to one of" in project.run_warm() and len(os.sched_getaffinity(0)) > 1
    warned = {record["settings"]["transform"]: bool(record["warnings"]) for record in project.records().values()}
    assert warned == {"standard": False, "binds.py:same": True}


@pytest.mark.slow
def test_shared_memory_too_small_for_the_batches(project):
    project.write(
        "mine.py",
        """
        import torch

        def make(workers):
            return torch.utils.data.DataLoader(torch.ones(1, 1 << 20).expand(64, -1), 4, num_workers=workers)
        """,
    )
    project.write(
        "spec.yaml",
        f"{SMALL}image_size: 512\nmatrix: {{workers: [0, 2]}}\n"
        f"include: [{{loader: mine.py:make, workers: 2}}]\ntimeout: 100",
    )
    ran = in_namespace(project, ["--mount"], "sh", "-c", 'mount -t tmpfs -o size=4m tmpfs /dev/shm && exec "$@"', "sh")
    assert ran.returncode == 1, ran.stderr
    alone, *crowded = project.table("trials")
    assert alone["status"] == "ok"
    for row in crowded:
        assert (
            row["status"] == "error" and "shared memory is too small" in row["reason"] and "--shm-size" in row["reason"]
        )


@pytest.mark.slow
def test_a_cache_of_the_loaders_own_does_not_pass_for_cold_storage(project):
    project.write(
        "caching.py",
        """
        import os, pickle, random, tempfile
        from torch.utils.data import default_collate

        def make(dataset):
            cache = os.path.join(os.environ["XDG_CACHE_HOME"], "items")
            if not os.path.exists(cache):
                print("cache miss")
                os.makedirs(os.path.dirname(cache))
                with open(cache, "wb") as stream:
                    pickle.dump([dataset[index] for index in range(len(dataset))], stream)
            items = pickle.load(open(cache, "rb"))
            random.shuffle(items)
            yield from (default_collate(items[start : start + 8]) for start in range(0, len(items), 8))
        """,
    )
    project.write(
        "spec.yaml", f"{SMALL}loader: caching.py:make\ncache: cold\nepochs: 2".replace("repeats: 1", "repeats: 2")
    )
    with tempfile.TemporaryDirectory(dir="/var/tmp") as disk:  # /tmp may be memory
        assert "the loader keeps a cache" in project.run_warm("spec.yaml", "--set", f"data_dir={disk}")
    assert [log.read_text().count("cache miss") for log in project.folder.glob("results/trials/*.log")] == [1, 1]


@pytest.mark.parametrize("loader", chosen("pytorch", "ffcv", "datasets", "litdata", "streaming", "lance", "deeplake"))
def test_mapped_or_cached_data_is_read_again_in_each_cold_epoch(project, loader):
    project.write(
        "spec.yaml",
        f"kind: loader\ndataset: {{name: random, samples: 300}}\nloader: {loader}\n"
        "cache: cold\nepochs: 3\nbatch_size: 8\nrepeats: 1",
    )
    with tempfile.TemporaryDirectory(dir="/var/tmp") as disk:
        project.run_warm("spec.yaml", "--set", f"data_dir={disk}")
        assert [record["warnings"] for record in project.records().values()] == [[]]
    (trial,), options = project.table("trials"), {"size": 224, "samples": 300, "classes": 10}
    stored = sum(len(Random().open(options, None)[n][0]) for n in range(300))
    share = float(trial["storage_read_bytes"]) / (3 * stored)
    # A file takes whole pages. The other libraries also read padding, or copies of their own.
    assert share > 0.9 and (share < 1.5 or loader != "pytorch")


@pytest.mark.slow
def test_a_cold_trial_in_memory_and_formats_on_different_disks(project):
    project.write(
        "spec.yaml", f"{SMALL}cache: cold\nmatrix: {{loader: [pytorch, webdataset]}}\ncompare: {{axis: loader}}"
    )
    assert "disk at" not in project.run_warm()
    (shards,) = project.folder.glob("results/data/*-tar-*/payload")
    with tempfile.TemporaryDirectory(dir="/dev/shm") as memory:
        subprocess.run(["mv", shards, memory], check=True)
        shards.symlink_to(f"{memory}/payload")
        for record in project.folder.glob("results/trials/*"):
            record.unlink()
        output = project.run_warm()
    assert "a cold trial was not seen to read from storage; put `data_dir` on a local disk" in output
    assert "read from the disk at /dev/shm, and the baseline from" in output


# A worker writes its last page after it has counted its samples, and by then the writer waits in another place.
DYING_WORKER = """
import os, signal, sys

def plant(event, arguments):
    if event == "os.fork" and (writer := sys.modules.get("ffcv.writer")):
        {place} = lambda *_: {death}

sys.addaudithook(plant)
"""


@pytest.mark.parametrize(
    ("place", "death", "reason"),
    [
        ("writer.handle_sample", "1 / 0", "exited with status 1"),
        ("writer.MemoryAllocator.__exit__", "os.kill(os.getpid(), signal.SIGKILL)", "was ended by signal 9"),
    ],
    ids=["at a sample", "at its last page"],
)
@pytest.mark.parametrize("loader", chosen("ffcv"))
def test_a_worker_of_ffcvs_writer_that_dies_ends_the_conversion(project, loader, place, death, reason):
    project.write("trap/sitecustomize.py", DYING_WORKER.format(place=place, death=death))
    project.write("spec.yaml", f"{SMALL}loader: {loader}\ntimeout: 300")
    output = project.run_warm(status=1, env=os.environ | {"PYTHONPATH": str(project.folder / "trap")})
    assert f"a worker of FFCV's writer {reason}" in output
    assert not list(project.folder.glob("results/data/**/*.beton"))


# Each switches a library's trap back on. The loader's file is loaded as usual, and edited on its way in.
SWITCH = """
import importlib.machinery, sys

def get_data(loader, path, original=importlib.machinery.SourceFileLoader.get_data):
    if "loaders/__pycache__" in path:
        raise OSError
    source = original(loader, path)
    for old, new in {edits}.items() if path.endswith("loaders/{loader}.py") else ():
        assert old.encode() in source
        source = source.replace(old.encode(), new.encode())
    return source

importlib.machinery.SourceFileLoader.get_data = get_data
sys.dont_write_bytecode = True
"""
SWITCHES = {
    # Batches are kept, though their buffers are filled again.
    "ffcv": {"yield from (finish(": "yield from list(finish("},
    "webdataset": {"wds.split_by_worker,": ""},
    "squirrel": {'key_shuffle_kwargs={"seed": feed.seed + number}': "key_shuffle_kwargs={}"},
    "dali": {"pad_last_batch=True": "pad_last_batch=False", "self._build(number) if number else ": ""},
    "spdl": {"max_failures=0": "max_failures=-1"},
}


@pytest.mark.parametrize("loader", chosen(*SWITCHES))
def test_a_librarys_trap_comes_out_invalid(project, loader):
    samples.write_folder(project.folder / "photos", 131)
    project.write("trap/sitecustomize.py", SWITCH.format(loader=loader, edits=SWITCHES[loader]))
    project.write(
        "fussy.py",
        """
        calls = []

        def fussy(image):
            calls.append(1)
            assert len(calls) != 50
            return image.resize((8, 8))
        """,
    )
    project.write(
        "spec.yaml",
        f"""
        kind: loader
        dataset: {{name: imagefolder, path: photos}}
        loader: {loader}
        transform: {"fussy.py:fussy" if loader == "spdl" else "standard"}
        image_size: 32
        batch_size: 8
        workers: {2 if loader in ("squirrel", "webdataset") else 1}
        epochs: 3
        matrix: {{env.PYTHONPATH: [none, trap]}}
        repeats: 1
        """,
    )
    project.run_warm(status=1)
    avoided, sprung = project.table("trials")
    assert avoided["status"] == ("error" if loader == "spdl" else "ok")
    assert sprung["status"] == "invalid" and sprung["reason"].startswith("dropped" if loader == "spdl" else "duplicate")


@pytest.mark.parametrize("loader", chosen("webdataset", "deeplake", "hub", "litdata", "datasets", "streaming"))
def test_no_library_reaches_for_the_network(project, loader):
    """With no network to reach, strace shows each attempt."""
    project.write("spec.yaml", f"{SMALL}loader: {loader}\nworkers: 1")
    require(shutil.which("strace"), "strace on PATH")

    def attempts():
        ran = in_namespace(project, ["--net"], "strace", "-f", "--seccomp-bpf", "-e", "trace=connect", "-o", "trace")
        assert ran.returncode == 0 and project.table("trials")[0]["status"] == "ok", ran.stdout + ran.stderr
        return [line for line in (project.folder / "trace").read_text().splitlines() if "AF_INET" in line]

    assert not attempts()
    if loader == "hub":
        project.edit("spec.yaml", "workers: 1", "workers: 1\nenv: {no_proxy: '*'}")
        assert attempts()
