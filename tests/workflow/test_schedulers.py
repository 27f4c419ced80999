"""profiles/generic, on stand-ins for the commands of PBS, LSF and SGE, and on the real Slurm."""

import json
import os
import shlex
import signal
import subprocess
import sys
from functools import partial
from pathlib import Path

import pytest
from project import CHECKOUT, wait_until

from benchlib.run.neighbours import SHARED_NODE
from benchlib.store.paths import Store
from benchlib.workflow import batch
from benchlib.workflow.schedulers import SCHEDULERS

PROFILE = ("--profile", "profiles/generic")
RESOURCES = {"runtime": 90, "mem_mb": 64000, "cpus_per_task": 16, "gpu": 2, "slurm_partition": "big", "nodes": 1}
# Each scheduler's answers to a submission, and about a job that waits and one that is gone; then the job's id.
ANSWERS = {
    "pbs": ("71.head", "Job Id: 71.head\n    job_state = Q", "qstat: 71.head Job has finished, use -x", "71.head"),
    "lsf": ("Job <71> is submitted to queue <big>.", "PEND", "Job <71> is not found", "71"),
    "sge": ("71", "job_number:  71", "Following jobs do not exist: \n71", "71"),
}
ASKED = {
    "pbs": ["-l select=1:ncpus=16:mem=64000mb:ngpus=2:arch=rome", "-l walltime=01:30:00", "-l place=exclhost"],
    "lsf": ["-n 16", "-M 64000MB", "&& (arch=rome)] span[hosts=1]", "-gpu num=2/host", "-W 90", "-env none", "-x"],
    "sge": ["-pe smp 16", "mem_total=64000M", "-l gpu=2", "-l arch=rome", "h_rt=01:30:00", "-l exclusive=true"],
}


class StandIn:
    """Each of its commands notes its words and its input, and prints the file `answer`."""

    def __init__(self, project, name, capsys):
        self.name, self._project, self._capsys = name, project, capsys
        scheduler = SCHEDULERS[name]
        for command in (scheduler.sign, scheduler.cancel, scheduler.status[0], "bsub" if name == "lsf" else "qsub"):
            script = f'#!/bin/sh\necho {command} "$@" > asked\n/bin/cat > given\n/bin/cat answer'
            project.write(f"bin/{command}", script).chmod(0o755)

    def call(self, answer, *words):
        self._project.write("answer", answer)
        batch.main(list(words))
        return self._capsys.readouterr().out.strip()

    def submit(self, *words, work="true", answer=None, **resources):
        properties = json.dumps({"rule": "round", "resources": RESOURCES | resources})
        script = self._project.write("it's a job.sh", f"#!/bin/sh\n# properties = {properties}\n{work}")
        return self.call(answer or ANSWERS[self.name][0], "submit", *words, str(script))

    def status(self, answer):
        return self.call(answer, "status", ANSWERS[self.name][-1])


@pytest.fixture(params=ANSWERS)
def scheduler(request, project, monkeypatch, capsys):
    monkeypatch.chdir(project.folder)
    monkeypatch.setenv("PATH", str(project.folder / "bin"))
    Store().scratch.mkdir(parents=True)
    return StandIn(project, request.param, capsys)


def test_a_job_asks_for_its_target_and_for_a_whole_node(scheduler):
    assert scheduler.submit("--whole-node", "-A", "mine", constraint="arch=rome") == ANSWERS[scheduler.name][-1]
    asked, (*_, whole_node) = Path("asked").read_text(), ASKED[scheduler.name]
    assert [words for words in [*ASKED[scheduler.name], "-q big", "-A mine"] if words not in asked] == []
    scheduler.submit()
    assert f" {whole_node} " not in Path("asked").read_text()


@pytest.mark.parametrize(("work", "status"), [("true", "success"), ("exit 3", "failed"), ("kill $PPID", "failed")])
def test_a_job_reports_its_own_end(scheduler, work, status):
    scheduler.submit(work=work)
    subprocess.run(["/bin/sh", "given"], check=False)
    assert scheduler.status("") == status


def test_a_job_gets_the_environment_from_a_private_file_and_not_through_the_scheduler(scheduler, monkeypatch):
    secret = "hunter2's $HOME\n`id`"
    for name, value in {"ANY_NAME": secret, "TMPDIR": "/login", "BASH_FUNC_module%%": "() { :; }"}.items():
        monkeypatch.setenv(name, value)
    scheduler.submit(work='printf "%s|" "$ANY_NAME" "$TMPDIR" "$PATH" > seen')
    assert "-V" not in Path("asked").read_text().split()
    (file,) = [path for path in Path().rglob("*") if path.is_file() and b"hunter2" in path.read_bytes()]
    assert file.stat().st_mode & 0o777 == 0o600
    subprocess.run(["/bin/sh", "given"], env={"TMPDIR": "/node", "PATH": "/bin"}, check=True)
    assert Path("seen").read_text() == f"{secret}|/node|{Path('bin').absolute()}|" and not file.exists()
    scheduler.submit()
    batch.cancel_unfinished()
    assert not list(file.parent.glob("*.env"))


def test_a_job_is_lost_only_some_time_after_the_scheduler_has_said_that_it_is_gone(scheduler, monkeypatch):
    _, waiting, gone, _ = ANSWERS[scheduler.name]
    scheduler.submit()
    assert scheduler.status(gone) == "running"  # its exit status may be slow to show
    monkeypatch.setattr(batch, "_LATENCY_SECONDS", -1)
    statuses = [scheduler.status(answer) for answer in (waiting, "cannot connect to the server", gone)]
    assert statuses == ["running", "running", "failed"]


def test_only_unfinished_jobs_are_cancelled(scheduler):
    scheduler.submit(answer=ANSWERS[scheduler.name][0].replace("71", "70"))
    subprocess.run(["/bin/sh", "given"], check=True)
    job_id = scheduler.submit()
    batch.cancel_unfinished()
    assert Path("asked").read_text().split() == [SCHEDULERS[scheduler.name].cancel, job_id]


@pytest.mark.parametrize("case", [{"answer": "Job exceeds queue resource limits"}, {"nodes": 2}])
def test_a_job_that_cannot_be_submitted_is_a_refusal(scheduler, case):
    with pytest.raises(SystemExit):
        scheduler.submit(**case)
    assert case.get("answer", "`nodes`") in Store().refusal.read_text()


@pytest.mark.parametrize("scheduler", ["pbs"], indirect=True)
def test_pbs_may_take_a_job_that_can_never_run_and_has_no_types_of_gpu(scheduler):
    scheduler.submit()
    assert scheduler.status("    comment = Can Never Run: Insufficient amount of resource: nc\n\tpus") == "failed"
    assert "resource: ncpus" in Store().refusal.read_text()
    with pytest.raises(SystemExit, match="gpu: any"):
        scheduler.submit(gpu_model="a100")


@pytest.fixture
def cluster(project):
    project.quick("init", "--cluster", "--slurm")
    project.write("profiles/generic/targets.yaml", "targets:\n  cpu: {cores: 1, memory_gb: 2, max_minutes: 30}")
    project.edit("profiles/generic/config.yaml", "status-checks: 5", "status-checks: 1")
    project.write("specs/first.yaml", "kind: command\ncommand: [sh, work.sh]\nrepeats: 1")
    return project


def jobs_of(project):
    queue = subprocess.run(["squeue", "--noheader", "--format=%i %Z"], capture_output=True, text=True, check=True)
    return [line.split()[0] for line in queue.stdout.splitlines() if line.endswith(str(project.folder))]


@pytest.mark.xdist_group("slurm")
def test_a_round_runs_on_a_whole_node_through_cluster_generic(cluster, slurm):
    cluster.write("specs/work.sh", "scontrol show job --oneliner $SLURM_JOB_ID > job")
    assert SHARED_NODE not in cluster.run("specs", *PROFILE)
    assert [row["status"] for row in cluster.table("trials", "first")] == ["ok"]
    asked = {"OverSubscribe=NO", "NumNodes=1", "MinMemoryNode=2000M", "TimeLimit=00:30:00"}
    assert asked <= set((cluster.folder / "specs/job").read_text().split())


def test_the_answer_names_the_trials_that_met_another_job(project):
    visit = "from benchlib.run.neighbours import *\nwith present(Store()): pass"
    project.write("work.sh", f"[ $1 = alone ] || {shlex.join([sys.executable, '-c', visit])}")
    spec = "kind: command\ncommand: [sh, work.sh, '{way}']\nmatrix: {way: [alone, visited]}\nrepeats: 2\nturns: false"
    project.write("spec.yaml", f"{spec}\nenv: {{PYTHONPATH: '{CHECKOUT}'}}")
    project.run_warm()
    warned = [record["settings"]["way"] for record in project.records().values() if SHARED_NODE in record["warnings"]]
    assert warned == ["visited"] * 2 and SHARED_NODE in json.dumps(project.answer())


def test_a_local_run_asks_nothing_of_slurm(project):
    for name in ("sacct", "squeue", "scontrol"):
        project.write(f"bin/{name}", f"#!/bin/sh\ntouch {project.folder}/asked").chmod(0o755)
    project.write("spec.yaml", "kind: command\ncommand: ['true']\nrepeats: 1")
    env = os.environ | {"PATH": f"{project.folder}/bin:{os.environ['PATH']}"}
    project.run(env=env)
    assert not (project.folder / "asked").exists()
    project.call("--version", module="snakemake", env=env)
    assert (project.folder / "asked").exists()


def test_an_executor_without_a_shared_file_system_is_refused(cluster):
    cluster.write(
        "snakemake_executor_plugin_cloud/__init__.py",
        """
        from snakemake_executor_plugin_cluster_generic import CommonSettings, Executor

        common_settings = CommonSettings(non_local_exec=True, implies_no_shared_fs=True, job_deploy_sources=True)
        """,
    )
    output = cluster.call("--executor", "cloud", "--jobs", "1", module="snakemake", status=2)
    assert "shared file system" in output and "cloud" in output and "Traceback" not in output
    assert not (cluster.folder / "results").exists()


@pytest.mark.slow
def test_a_profile_that_shares_no_files_is_refused(cluster):
    output = cluster.run("specs", *PROFILE, "--", "--shared-fs-usage", "none", status=2)
    assert "shared file system" in output and "Traceback" not in output


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize("profile", ["generic", "slurm"])
def test_a_job_that_its_partition_can_never_hold_is_refused(cluster, slurm, profile):
    cluster.write("specs/first.yaml", "kind: step\nmodel: fcn-r\nnodes: 2\nrepeats: 1")
    output = cluster.run("specs", "--profile", f"profiles/{profile}", status=2)
    assert "PartitionNodeLimit" in output and "Traceback" not in output
    assert jobs_of(cluster) == []


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
def test_rounds_that_shared_a_node_are_noticed(cluster, slurm):
    cluster.edit("profiles/generic/config.yaml", "submit --whole-node", "submit")
    cluster.write("specs/work.sh", "echo >> came; until [ $(wc -l < came) = 2 ]; do sleep 0.1; done")
    cluster.write("specs/second.yaml", "kind: command\ncommand: [sh, work.sh, second]\nrepeats: 1")
    cluster.run("specs", *PROFILE)
    assert all(SHARED_NODE in json.dumps(cluster.answer(spec)) for spec in ("first", "second"))


@pytest.mark.slow
@pytest.mark.xdist_group("slurm")
@pytest.mark.parametrize("how", ["ctrl-c", "kill in the background", "scancel"])
def test_a_cancelled_job_ends_the_run_and_the_next_carries_on(cluster, slurm, how):
    cluster.write("specs/work.sh", "[ -s stuck ] || { echo $$ > stuck; sleep 600; }")
    as_started = partial(signal.signal, signal.SIGINT, signal.SIG_IGN if "background" in how else signal.SIG_DFL)
    stuck, run = cluster.write("specs/stuck", ""), cluster.start("run", "specs", *PROFILE, preexec_fn=as_started)
    wait_until(lambda: stuck.stat().st_size)
    if how == "scancel":
        subprocess.run(["scancel", *jobs_of(cluster)], check=True)
    else:
        run.send_signal(signal.SIGINT if how == "ctrl-c" else signal.SIGTERM)
    assert run.wait(120) == (1 if how == "scancel" else 130)
    wait_until(lambda: not jobs_of(cluster), pause=0.5)
    assert not Path("/proc", stuck.read_text().strip()).exists()
    cluster.run("specs", *PROFILE)
    assert [row["status"] for row in cluster.table("trials", "first")] == ["ok"]
