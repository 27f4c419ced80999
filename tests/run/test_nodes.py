"""Ranks on several nodes, on the two that profiles/slurm/single-node.sh starts on this machine."""

import os
import re
import signal
import subprocess
import time
from datetime import datetime
from pathlib import Path

import psutil
import pytest
from project import wait_until

from benchlib.core.tasks import Outcome
from benchlib.measure.ranks import Group
from benchlib.ml.loading.tally import Delivery
from benchlib.ml.loading.timing import Epoch, Lap, _laps_of_all
from benchlib.run.nodes import Part, first_cause, merged

PROFILE = ("--profile", "profiles/slurm")
SHARED = "env: {GLOO_SOCKET_IFNAME: lo}\nthreads: 1\n"
LOADER = "kind: loader\ndataset: {name: random, samples: 96, size: 8}\nbatch_size: 8\nshuffle: false\n" + SHARED
LOADERS = """
    import os, pathlib, time
    from torch.utils.data import default_collate

    def _batches(dataset, ids, batch_size, pause=0):
        for start in range(0, len(ids), batch_size):
            time.sleep(pause)
            yield default_collate([dataset[each] for each in ids[start : start + batch_size]])

    def honest(dataset, batch_size, rank, ranks):
        pathlib.Path(f"rank{rank}").write_text(os.environ["SLURMD_NODENAME"])
        yield from _batches(dataset, range(rank, len(dataset), ranks), batch_size, 0.4 if rank else 0.1)

    def by_local_rank(dataset, batch_size, ranks):
        yield from _batches(dataset, range(int(os.environ["LOCAL_RANK"]), len(dataset), ranks), batch_size)

    def stuck(dataset, batch_size, rank):
        pathlib.Path(f"pid{rank}").write_text(str(os.getpid()))
        yield from _batches(dataset, range(len(dataset)), batch_size, 600)
"""


@pytest.fixture
def pair(project):
    project.quick("init", "--slurm")
    (project.folder / "specs/first.yaml").unlink()
    project.write("profiles/slurm/targets.yaml", "targets:\n  cpu: {partition: pair, memory_gb: 4}\n  big: {gpu: a100}")
    project.write("specs/loaders.py", LOADERS)
    return project


def test_a_step_and_a_loader_run_on_two_nodes_and_a_duplicate_across_them_is_invalid(pair, slurm):
    pair.write(
        "specs/step.yaml", f"kind: step\nmodel: fcn-r\nbatch_size: 4\nmin_seconds: 0\nnodes: 2\nrepeats: 1\n{SHARED}"
    )
    rivals = "matrix: {loader: ['loaders.py:honest', 'loaders.py:by_local_rank']}\ncompare: {axis: loader}"
    pair.write("specs/loader.yaml", f"{LOADER}nodes: 2\nrepeats: 1\n{rivals}")
    pair.run("specs", *PROFILE, status=1)

    (step,) = (each for each in pair.records().values() if each["kind"] == "step")
    assert step["status"] == "ok", step["reason"]
    assert {"weights", "first update"} <= set(step["checks"]) and step["observed"]["a global batch of"] == 8
    (row,) = pair.table("trials", "step")
    assert row["host"] == "first+second" and row["hardware"].startswith("2 × ")

    honest, planted = sorted(pair.table("trials", "loader"), key=lambda row: "honest" not in row["loader"])
    assert (honest["status"], honest["samples"], planted["status"]) == ("ok", "96", "invalid")
    assert re.search("twice|duplicate|more than once", planted["reason"])
    assert [(pair.folder / f"specs/rank{rank}").read_text() for rank in (0, 1)] == ["first", "second"]
    assert float(honest["samples_per_s"]) <= 96 / (6 * 0.4)  # the slower node sets the pace
    (scaled,) = pair.table("scaling", "loader")
    assert (scaled["slowest_rank"], scaled["slowest_host"]) == ("1", "second") and float(scaled["lag"]) > 1.5


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
def test_the_report_gives_the_efficiency_and_the_slowest_rank(pair, slurm):
    pair.write(
        "specs/loader.yaml",
        f"{LOADER}loader: loaders.py:honest\nrepeats: 3\nmatrix: {{nodes: [1, 2]}}\ncompare: {{axis: nodes}}",
    )
    output = " ".join(pair.run("specs", *PROFILE).split())
    # One node takes 12 batches of 0.1 s. Of two, the slower takes 6 of 0.4 s.
    assert float(pair.table("scaling", "loader")[0]["efficiency"]) == pytest.approx(0.25, rel=0.2)
    assert "the scaling efficiency is 0.2" in output
    assert "the slowest rank is 1, on second; its wait for batches takes" in output


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
def test_training_an_all_reduce_and_fsdp_run_on_two_nodes(pair, slurm):
    specs = {
        "train": "kind: train\ndataset: digits\nmodel: convnet\nquality: 0.5\nprice_per_hour: 3600",
        "reduce": "kind: kernel\nkernel: {name: all-reduce, floats: 1000}\nranks: 4\nmin_seconds: 0",
        "fsdp": "kind: step\nmodel: fcn-r\nbatch_size: 4\nparallel: fsdp\nmin_seconds: 0",
    }
    for name, text in specs.items():
        pair.write(f"specs/{name}.yaml", f"{text}\nnodes: 2\nrepeats: 1\n{SHARED}")
    pair.run("specs", *PROFILE)
    (trained,) = pair.table("trials", "train")
    assert float(trained["cost"]) == pytest.approx(2 * float(trained["seconds_to_quality"]))
    assert {record["machine"]["host"] for record in pair.records().values()} == {"first+second"}


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize("how", [signal.SIGKILL, signal.SIGSTOP])
def test_a_node_that_dies_gives_an_error_within_a_minute_and_leaves_nothing(pair, slurm, how):
    pair.write("specs/loader.yaml", f"{LOADER}loader: loaders.py:stuck\nnodes: 2\nrepeats: 1")
    files = [pair.write(f"specs/pid{rank}", "") for rank in (0, 1)]
    run = pair.start("run", "specs", *PROFILE)
    while not all(each.read_text() for each in files):
        assert run.poll() is None
        time.sleep(0.2)
    living, dying = (psutil.Process(int(each.read_text())) for each in files)
    scratch = Path(living.environ()["BENCHLIB_TASK"])
    part = next(each for each in dying.parents() if "benchlib.run.nodes" in each.cmdline())
    for each in (part, *part.children(recursive=True)):
        os.kill(each.pid, how)
    died = time.time()
    assert run.wait(180) == 1
    (record,) = pair.records().values()
    assert (record["status"], record["reason"]) == ("error", "node second gave no sign of life for 30 s")
    assert datetime.fromisoformat(record["finished"]).timestamp() - died < 60
    assert not living.is_running() and not scratch.exists()
    wait_until(lambda: not subprocess.check_output(["squeue", "--noheader", "--partition=pair"]))


def test_nodes_need_a_profile_and_equal_shares(pair):
    pair.write("spec.yaml", "kind: step\nmodel: fcn-r\nnodes: 2\nranks: 3")
    assert "spec.yaml:3: 2 nodes cannot share `ranks: 3`" in pair.quick("check", "spec.yaml", status=2)
    pair.edit("spec.yaml", "ranks: 3", "ranks: 8\ntarget: big\nrepeats: 1")
    asked = pair.call(*PROFILE, "--dry-run", "--config", "specs=spec.yaml", module="snakemake")
    assert {"nodes=2", "gres=gpu:a100:4"} <= set(re.findall(r"\w+=[\w:]+", asked)) and "gpu=" not in asked
    pair.edit("spec.yaml", "target: big", "")
    assert "`nodes` needs a cluster's --profile" in pair.quick("plan", "spec.yaml")
    pair.write("spec.yaml", "kind: inference\ndataset: digits\nmodel: convnet\nquality: 0.5\nnodes: 2")
    assert "spec.yaml:5: `kind: inference` runs on one node" in pair.quick("check", "spec.yaml", status=2)


def test_nodes_have_clocks_and_counters_of_their_own():
    laps = [
        Lap(Delivery(), started, finished, network_bytes=read, node=node)
        for started, finished, read, node in [(10, 12, 5, 0), (10, 11, 4, 0), (900, 901, 7, 1), (900, 903, 8, 1)]
    ]
    group = Group(0, 4, Path(), nodes=2)
    group.gather = lambda _: laps
    epoch = Epoch(_laps_of_all(laps[0], group))
    assert (epoch.started, epoch.seconds, epoch.network_bytes) == (10, 3, 13)


def parts(*outcomes):
    return [Part(each, [], {"host": host}) for each, host in zip(outcomes, "ab", strict=True)]


def test_telemetry_covers_all_nodes_or_says_why_not():
    def first():
        return Outcome(metrics={"samples_per_s": 5, "cpu_watts": 100, "joules_per_sample": 20, "trial_cpu_seconds": 1})

    found = merged(parts(first(), Outcome(metrics={"cpu_watts": 50, "trial_cpu_seconds": 2}, warnings=["hot"])), "step")
    assert found.metrics == {"samples_per_s": 5, "cpu_watts": 150, "joules_per_sample": 30, "trial_cpu_seconds": 3}
    assert found.warnings == ["on b: hot"]
    found = merged(parts(first(), Outcome(unmeasured={"cpu_watts": "there is no counter"})), "step")
    assert found.metrics == {"samples_per_s": 5}
    assert found.unmeasured["joules_per_sample"] == "on another node there is no counter"


def test_the_cause_of_a_failure_is_not_its_echo():
    found = first_cause(parts(Outcome("error", "Connection reset by peer"), Outcome("oom", "it needs more")))
    assert (found.status, found.reason) == ("oom", "on b: it needs more")
