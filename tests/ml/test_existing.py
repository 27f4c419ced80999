"""Existing shards, read in place by the loader of their format and converted for the others."""

import json
import os
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pytest
import seaweed
import shard_writers
from libraries import CHOSEN
from project import require
from seaweed import BUCKET, KEY, SECRET
from shard_writers import NAMES, ROWS, ROWS_PER_SHARD

from benchlib.components import extras

# By their writer: the loader that reads them in place, and the dataset without its path.
SHARDS = {
    "tars": ("webdataset", "name: webdataset"),
    "parquet": ("datasets", "name: parquet"),
    "one_parquet": ("datasets", "name: parquet, image: photo, label: meta.animal"),
    "arrow": ("datasets", "name: arrow"),
    "feather": ("datasets", "name: arrow, image: photo, label: meta.animal"),
    "mds": ("streaming", "name: mds"),
    "packed_mds": ("streaming", "name: mds"),
    "litdata": ("litdata", "name: litdata"),
    "packed_litdata": ("litdata", "name: litdata"),
}
WRITERS = [writer for writer, (loader, _) in SHARDS.items() if loader in CHOSEN or writer == "tars"]
ALL_CHECKS = {"ids", "count", "order", "batch size", "labels", "shape", "dtype", "pixels"}


@pytest.fixture(scope="module")
def written(tmp_path_factory):
    home = tmp_path_factory.mktemp("shards")

    def folder_of(writer):
        if not (home / writer).exists():
            loader = SHARDS[writer][0]
            alike = [each for each in SHARDS if SHARDS[each][0] == loader]
            shard_writers.write(extras.python_of(loader), home, *alike)
        return home / writer

    return folder_of


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    require(shutil.which("weed"), "SeaweedFS's `weed` on PATH")
    with seaweed.running(tmp_path_factory.mktemp("s3")) as server:
        yield server


def write_spec(project, writer, path, lines="", options="", name="spec"):
    loader, dataset = SHARDS[writer]
    fixed = "" if "loader" in lines else f"loader: {loader}\n"
    fixed += "" if "repeats" in lines else "repeats: 1\n"
    project.write(
        f"{name}.yaml", f"kind: loader\ndataset: {{{dataset}, path: '{path}'{options}}}\nbatch_size: 8\n{fixed}{lines}"
    )


def state_of(folder):
    """A folder's own times also show a file that was made in it and removed again."""
    paths = [folder, *folder.rglob("*")]
    return {
        path: (path.stat().st_mtime_ns, path.stat().st_ctime_ns, path.is_file() and path.read_bytes()) for path in paths
    }


def records_of(project, *settings):
    return {tuple(each["settings"][name] for name in settings): each for each in project.records().values()}


def test_the_report_says_whether_converting_pays(project, written):
    lines = "repeats: 3\nmatrix: {loader: [webdataset, pytorch]}\ncompare: {axis: loader}"
    write_spec(project, "tars", written("tars"), lines)
    assert "index webdataset where it lies" in project.call_warm("plan", "spec.yaml")
    output = project.run_warm()
    (row,), found = project.table("payback"), records_of(project, "loader")
    converted, in_place = found["pytorch",], found["webdataset",]
    assert set(converted["checks"]) >= ALL_CHECKS <= set(in_place["checks"])
    keys = {each["loader"]: each["configuration"] for each in project.table("trials")}
    assert (row["configuration"], row["against"]) == (keys["pytorch"], keys["webdataset"])
    costs = converted["metrics"]["source_read_seconds"] + converted["metrics"]["conversion_seconds"]
    assert float(row["cost_seconds"]) == pytest.approx(costs) and "conversion_seconds" not in in_place["metrics"]
    words = {
        "pays": " pays after ",
        "never": "never pays for",
        "inconclusive": "whether converting pays",
    }
    page = project.report.read_text()
    assert words[row["verdict"]] in output and words[row["verdict"]] in page and "Is it worth converting?" in page
    (index,) = project.folder.glob("results/data/webdataset-index-*/payload")
    assert all(path.is_symlink() for path in index.iterdir())
    before = state_of(written("tars"))
    project.quick("clean")
    assert not index.exists() and state_of(written("tars")) == before


@pytest.mark.parametrize("writer", WRITERS)
def test_shards_are_read_in_place_and_left_as_they_were(project, written, writer):
    folder, owl = (
        written(writer),
        "2" if writer in ("tars", "mds", "packed_mds", "litdata", "packed_litdata") else "owl",
    )
    before = state_of(folder)
    cold = "workers: 2\ncache: cold\nepochs: 2\nmodel: {name: emulated, samples_per_s: 5000}"
    write_spec(project, writer, folder, cold, name="cold")
    write_spec(project, writer, folder, "ranks: 2\ntransform: train", name="ranks")
    write_spec(project, writer, folder, f"filter: [{owl}]", ", limit: 30")
    project.run_warm("cold.yaml", "ranks.yaml", "spec.yaml")
    assert state_of(folder) == before
    found = records_of(project, "cache", "ranks")
    cold, shared, filtered = found["cold", 1], found["warm", 2], found["warm", 1]
    assert set(cold["checks"]) >= ALL_CHECKS <= set(shared["checks"])
    assert all("in place" in each["observed"] for each in found.values())
    assert (cold["metrics"]["samples"], shared["metrics"]["samples"]) == (2 * ROWS, ROWS)
    assert "fetch_stall_seconds" in cold["metrics"] and not [each for each in cold["warnings"] if "cold" in each]
    first_shards = {"one_parquet": [32], "mds": range(10, 21), "packed_mds": range(10, 21)}.get(writer, [16])
    assert filtered["metrics"]["samples"] in first_shards  # a third of their rows


@pytest.mark.parametrize(
    "writer",
    [pytest.param(each, marks=pytest.mark.slow if each == "tars" else ()) for each in WRITERS if each != "one_parquet"],
)
def test_shards_are_read_where_they_lie_in_s3(project, written, server, writer):
    for path in written(writer).iterdir():
        server.client.upload_file(str(path), BUCKET, f"{writer}/{path.name}")
    before, loader = server.objects(f"{writer}/"), SHARDS[writer][0]
    lines = f"cache: cold\ndiagnose: true\nworkers: 2\ndata_dir: s3://{BUCKET}/for-{writer}\n"
    lines += f"matrix: {{loader: [{loader}, pytorch]}}"
    write_spec(project, writer, f"s3://{BUCKET}/{writer}", lines, ", limit: 70")
    output = project.run_warm(env=server.environment())
    found = records_of(project, "loader")
    in_place, converted = found[loader,], found["pytorch",]
    assert set(in_place["checks"]) >= ALL_CHECKS and server.objects(f"{writer}/") == before
    assert 70 <= in_place["metrics"]["samples"] == converted["metrics"]["samples"] < ROWS
    assert in_place["metrics"]["network_read_bytes"] > 500 * 70 and "fetch_stall_seconds" in in_place["metrics"]
    costs = sum(converted["metrics"][f"{name}_seconds"] for name in ("source_read", "conversion", "upload"))
    assert float(project.table("payback")[0]["cost_seconds"]) == pytest.approx(costs)
    stored = b"".join(path.read_bytes() for path in project.folder.glob("results/**/*") if path.is_file())
    assert not [secret for secret in (KEY, SECRET) if secret in output or secret.encode() in stored]

    def to_run():
        return json.loads(project.call_warm("plan", "--json", "spec.yaml", env=server.environment()))["to_run"]

    assert to_run() == 0
    last = max(name for name in before if not name.endswith(".json"))
    server.client.put_object(Bucket=BUCKET, Key=last, Body=b"other")
    assert to_run() == 2


PLANT = """
from itertools import groupby, islice

import numpy as np
import webdataset as wds

grouped = wds.tariterators.group_by_keys


def without_tails(members):
    for _, rows in groupby(grouped(members), lambda row: row["__url__"]):
        yield from list(rows)[:-1]


def twin_for_another(members):
    rows = list(grouped(members))
    first = {row["__key__"]: row for row in rows if row["__url__"].endswith("000.tar")}
    return (first["n/2"] if row is first.get("n/9") else row for row in rows)


def relabelled(members):
    return (row | {"cls": b"1"} for row in grouped(members))


def make(fault):
    if fault == "same_shards":
        wds.split_by_worker = lambda shards: islice(shards, 0, None, 2)
    elif fault == "unshuffled":
        wds.shuffle = lambda *_, **__: lambda rows: rows
    else:
        wds.tariterators.group_by_keys = globals()[fault]
    return lambda image: np.array(image)
"""


def test_planted_faults_are_invalid(project, written):
    project.write("plant.py", PLANT)
    faults = {
        "without_tails": "dropped samples: an epoch delivered 92 of 96",
        "same_shards": "does every worker read the whole dataset?",
        "twin_for_another": "duplicate samples: 1 came more than once",
        "relabelled": "ids -1",
        "unshuffled": "not shuffled",
    }
    lines = f"transform: plant.py:make\nworkers: 2\nmatrix:\n  transform.fault: [{', '.join(faults)}]"
    write_spec(project, "tars", written("tars"), lines)
    project.run_warm(status=1)
    for (fault,), record in records_of(project, "transform.fault").items():
        assert record["status"] == "invalid" and faults.pop(fault) in record["reason"], record["reason"]
    assert not faults


@pytest.mark.parametrize("writer", [each for each in ("mds", "arrow") if each in WRITERS])
def test_equal_rows_are_no_repeats_after_a_resume(project, written, writer):
    write_spec(project, writer, written(writer), "resume: true\nshuffle: false")
    project.run_warm()
    (record,) = project.records().values()
    assert "resume" in record["checks"] and "in place" in record["observed"]


@pytest.mark.parametrize("writer", WRITERS)
def test_a_corrupt_shard_is_named_with_its_row(project, written, writer):
    shutil.copytree(written(writer), folder := project.folder / "data")
    shard = sorted(path for path in folder.iterdir() if path.suffix != ".json")[-1]
    shard.write_bytes(shard.read_bytes()[: shard.stat().st_size // 2])
    write_spec(project, writer, "data")
    output = project.run_warm(status=1)
    (record,) = project.records().values()
    assert record["status"] == "error" and "Traceback" not in output
    row = int(record["reason"].partition(f"{shard.name} cannot be read from row ")[2].split()[0])
    assert 8 <= row <= 12 if writer in ("tars", "mds") else row <= 12


def test_rows_that_cannot_be_used_are_named_and_dropped_by_every_loader(project):
    rows = shard_writers.samples()
    rows[30], rows[49] = (rows[30][0][:300], 0), (rows[49][0], None)

    def members(data, label):
        return {"JPEG" if len(data) % 2 else "jpg": data, "json": {"kind": {"name": label and NAMES[label]}}}

    rows = [(data, label if label != 0 else 1) for data, label in rows]
    shard_writers.tars(project.folder / "data", rows, "tar.gz", lambda *row: _as_bytes(members(*row)))
    lines = "matrix:\n  loader: [webdataset, {name: webdataset, shard_size: 10}]"
    write_spec(project, "tars", "data/shard-{000..003}.tar.gz", lines, ", label: json.kind.name")
    project.run_warm()
    found = records_of(project, "loader.shard_size")
    assert "in place" in found[None,]["observed"] and "conversion_seconds" in found[10,]["metrics"]
    for record in found.values():
        assert record["metrics"]["samples"] == ROWS - 2 and set(record["checks"]) >= ALL_CHECKS
        assert "row 6 of shard-001.tar.gz, row 1 of shard-002.tar.gz (no label)" in " ".join(record["warnings"])


def _as_bytes(members):
    return {name: value if isinstance(value, bytes) else json.dumps(value).encode() for name, value in members.items()}


@pytest.mark.slow
def test_workers_are_tuned_in_place(project, written):
    lines = "repeats: 3\nmatrix:\n  loader: [webdataset, pytorch]\n  workers: [0, 1, 2]\n"
    lines += "compare: {axis: loader}\ntune: {axes: [workers]}"
    write_spec(project, "tars", written("tars"), lines)
    project.run_warm()
    summary = [row for row in project.table("summary") if row["metric"] == "samples_per_s"]
    keys = {(row["loader"], row["tuning"]): row["configuration"] for row in summary}
    rows = project.table("payback")
    assert [(row["loader"], row["tuning"]) for row in rows] == [("pytorch", "default"), ("pytorch", "tuned")]
    for row in rows:  # the default is held against the default in place, and the tuned against the tuned
        assert row["against"] == keys["webdataset", row["tuning"]] and row["verdict"] and row["saved_seconds_low"]


@pytest.mark.slow
def test_a_model_trains_on_existing_shards(project, written):
    dataset = f"{{name: webdataset, path: {written('tars')}}}"
    project.write(
        "spec.yaml",
        f"kind: train\ndataset: {dataset}\nholdout: 0.25\nloader: webdataset\nmodel: convnet\nepochs: 1\nrepeats: 1\n"
        "quality: 0.9",
    )
    project.run_warm()
    (record,) = project.records().values()
    assert {"ids", "count", "labels"} <= set(record["checks"])


WATCHED_PLAN = """
import sys
from benchlib.cli.main import main

def note(event, arguments):
    is_shard = event == "open" and str(arguments[0]).endswith(".tar")
    if is_shard or event in ("socket.connect", "socket.getaddrinfo"):
        print("touched", arguments[0])

sys.addaudithook(note)
main(["plan", "spec.yaml"])
print("imported", *{"boto3", "webdataset", "torch"} & set(sys.modules))
"""


def test_planning_reads_each_shard_once_and_no_network(project, written):
    shutil.copytree(written("tars"), folder := project.folder / "data")
    write_spec(project, "tars", "data", "matrix: {loader: [webdataset, pytorch], workers: [0, 2]}")
    time.sleep(2.1)  # the hash of a younger file is not trusted

    def touched():
        variables = os.environ | {"XDG_CACHE_HOME": str(project.folder.parent / "cache")}
        command = [sys.executable, "-c", WATCHED_PLAN]
        *lines, imported = subprocess.check_output(command, cwd=project.folder, env=variables, text=True).splitlines()
        assert imported == "imported"
        return [Path(line).name for line in lines if line.startswith("touched")]

    assert touched() == [f"shard-00{number}.tar" for number in range(ROWS // ROWS_PER_SHARD)]
    (folder / "shard-002.tar").touch()
    assert touched() == ["shard-002.tar"]
