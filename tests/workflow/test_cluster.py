"""Named targets, and the Slurm profile on the real Slurm of profiles/slurm/single-node.sh."""

import json
import os
import re
import subprocess
import sys
from datetime import UTC, datetime
from pathlib import Path

import pytest
from project import CHECKOUT, wait_until

TARGETS = """
    targets:
      cpu: {cores: 1, memory_gb: 2, max_minutes: 30}
      A100: {partition: big, gpu: a100, constraint: rome, cores: 16, memory_gb: 64}
      whole: {partition: main, memory_gb: 3}
"""
PROFILE = ("--profile", "profiles/slurm")


@pytest.fixture
def cluster(project):
    project.quick("init", "--slurm")
    project.write("profiles/slurm/targets.yaml", TARGETS)
    return project


def test_rounds_ask_for_what_their_targets_name(cluster):
    spec = "kind: step\nmodel: fcn-r\ntimeout: 600\nrepeats: 1\ncompare: {axis: ranks}\n"
    cluster.write("specs/first.yaml", spec + "matrix: {ranks: [1, 4], target: [a100, cpu, 'cuda:1', a10]}")
    unsupported = {
        each["settings"]["target"]: each["unsupported"] for each in cluster.plan("specs", *PROFILE)["specs"]["first"]
    }
    assert unsupported.pop("a10").endswith("has no target a10; did you mean a100?")
    assert set(unsupported.values()) == {None}
    assert "needs a cluster's --profile" in cluster.quick("plan")

    output = cluster.call(*PROFILE, "--dry-run", module="snakemake")
    asked = [set(line.split(", ")) for line in re.findall(r"resources: (.*nodes=1.*)", output)]
    big = {"gpu=4", "gpu_model=a100", "slurm_partition=big", "constraint=rome", "cpus_per_task=16", "mem_mb=64000"}
    for wanted in [big | {"runtime=25"}, {"cpus_per_task=1", "mem_mb=2000", "runtime=25"}, {"gpu=5"}]:
        assert sum(wanted <= each for each in asked) == 1, output
    assert sum("gpu=" in " ".join(each) for each in asked) == 2


def test_a_gpu_type_with_hyphens_reaches_sbatch(cluster):
    """Through the real executor and its job step, to stand-ins for Slurm's commands."""
    scripts = {
        "sbatch": 'echo "$@" >> sbatch.txt; for a; do case $a in --wrap=*) SLURM_JOB_ID=1 sh -c "${a#*=}";; esac; done',
        "srun": 'echo "$@" >> srun.txt',
        "sinfo": "echo 'main*'",
    }
    for name in ("sbatch", "srun", "sinfo", "sacct", "sacctmgr", "sshare", "squeue", "scontrol", "scancel"):
        cluster.write(f"bin/{name}", f"#!/bin/sh\n{scripts.get(name, '')}\nexit {int(name != 'sinfo')}").chmod(0o755)
    cluster.edit("profiles/slurm/targets.yaml", "gpu: a100", "gpu: nvidia_a100-sxm4-80gb")
    cluster.edit("profiles/slurm/config.yaml", "# slurm_account", "slurm_partition: main\n  # slurm_account")
    cluster.write("specs/first.yaml", "kind: step\nmodel: fcn-r\nranks: 2\ntarget: a100\nrepeats: 1")
    path = os.pathsep.join([str(cluster.folder / "bin"), os.path.dirname(sys.executable), os.defpath])
    output = cluster.call(*PROFILE, module="snakemake", env=os.environ | {"PATH": path}, status=1)
    for program, wanted in (("sbatch", {"--gpus=nvidia_a100-sxm4-80gb:2", "--exclusive"}), ("srun", {"--gpus=2"})):
        words = (cluster.folder / f"{program}.txt").read_text().split()
        assert {word for word in words if word.startswith(("--gpus", "--gres", "--exclusive"))} == wanted, output


@pytest.mark.parametrize("name", ["a100; true", "a100:2", "a100\\n", "ä100"])
def test_a_gpu_type_is_one_word(cluster, name):
    cluster.write("profiles/slurm/targets.yaml", f'targets:\n  big: {{gpu: "{name}"}}')
    assert re.search("targets.yaml:2: .*gpu", cluster.quick("plan", *PROFILE, status=2))


def test_a_mistake_in_the_targets(cluster):
    cluster.write("profiles/slurm/targets.yaml", "targets:\n  cpu: {gpu: any}\n  big: {partiton: x}")
    output = cluster.quick("plan", *PROFILE, status=2)
    assert "targets.yaml:2: the target `cpu` takes no `gpu`" in output
    assert re.search(r"targets.yaml:3: .*did you mean partition", output)
    assert "there is no targets.yaml" in cluster.quick("plan", "--profile", "specs", status=2)


def test_unlike_hardware_is_not_pooled(project):
    project.write("spec.yaml", "kind: command\ncommand: [echo, '{\"ms\": 10}']\nmetric: {name: ms, better: lower}")
    project.run_warm()
    for name, record in project.records().items():
        if record["repeat"] in (2, 4):
            record["machine"]["cpu"], record["metrics"]["ms"] = "Slow CPU", 1000
            record["finished"] = datetime.now(UTC).isoformat()
            project.write(f"results/trials/{name}", json.dumps(record))
    project.run_warm()
    row = project.table("summary")[0]
    assert (row["n"], row["value"]) == ("3", "10")
    assert re.match("2 of 5 trials left out: .* of Slow CPU is not this target's usual hardware", row["note"])
    assert [row["ms"] for row in project.table("trials") if "Slow CPU" in row["hardware"]] == ["1000"] * 2
    assert '"value": 1000' not in project.report.read_text()


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
def test_a_round_runs_as_a_slurm_job_with_what_its_target_asks(cluster, slurm):
    cluster.write("specs/work.sh", """scontrol show job --oneliner $SLURM_JOB_ID >> jobs; echo '{"ms": 7}'""")
    spec = "kind: command\ncommand: [sh, work.sh]\nmetric: {name: ms, better: lower}\nrepeats: 1"
    cluster.write("specs/first.yaml", spec)
    cluster.run("specs", *PROFILE)
    assert [(row["status"], row["ms"]) for row in cluster.table("trials", "first")] == [("ok", "7")]
    (job,) = (cluster.folder / "specs/jobs").read_text().splitlines()
    asked = {"JobState=RUNNING", "OverSubscribe=NO", "NumNodes=1", "MinMemoryNode=2000M", "TimeLimit=00:30:00"}
    assert asked <= set(job.split())
    assert cluster.report.exists() and cluster.plan("specs", *PROFILE)["to_run"] == 0


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
def test_a_cancelled_round_resumes_and_then_nothing_runs(cluster, slurm):
    cluster.write(
        "specs/work.sh",
        """
        echo >> calls
        scontrol show job --oneliner $SLURM_JOB_ID >> jobs
        [ $(wc -l < calls) != 2 ] || { echo $SLURM_JOB_ID $$ > stuck; sleep 600; }
        """,
    )
    spec = "kind: command\ncommand: [sh, work.sh, '{way}']\nmatrix: {way: [a, b]}\ncompare: {axis: way}\nrepeats: 1"
    cluster.write("specs/first.yaml", spec)
    stuck = cluster.write("specs/stuck", "")
    first = cluster.start(*PROFILE, module="snakemake")
    wait_until(lambda: stuck.stat().st_size)  # a read would count as a trial's
    job, pid = stuck.read_text().split()
    subprocess.run(["scancel", job], check=True)
    assert first.wait(120) == 1
    assert not Path("/proc", pid).exists()
    assert cluster.plan("specs", *PROFILE)["to_run"] == 1

    cluster.write(
        "specs/nodes.yaml",
        "kind: command\ncommand: ['true']\nmatrix: {target: [cpu, whole]}\ncompare: {axis: target}\nrepeats: 1",
    )
    cluster.run("specs", *PROFILE)
    assert sorted(row["interrupted"] for row in cluster.table("trials", "first")) == ["false", "true"]
    for asked in ("OverSubscribe=NO", "NumNodes=1", "MinMemoryNode=2000M", "TimeLimit=00:30:00"):
        assert (cluster.folder / "specs/jobs").read_text().count(asked) == 3
    cores = [int(re.search(r"(\d+) cores", row["hardware"])[1]) for row in cluster.table("trials", "nodes")]
    assert cores[0] < cores[1]
    assert "ran on other nodes" in cluster.headline("seconds", "target", "nodes")["whole"]["note"]

    before = cluster.records()
    assert "submitted" not in cluster.call(*PROFILE, module="snakemake")
    assert cluster.records() == before


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize(("profile", "submitted"), [("slurm", "with SLURM jobid"), ("generic", "with external jobid")])
def test_the_default_suite_under_smoke(project, slurm, profile, submitted):
    arguments = ("--profile", CHECKOUT / "profiles" / profile, "--config", "smoke=true")
    assert submitted in project.snakemake(*arguments)
    assert {record["status"] for record in project.records().values()} == {"ok"}
    assert all(spec.stem in project.report.read_text() for spec in CHECKOUT.glob("specs/*.yaml"))
    assert submitted not in project.snakemake(*arguments)
