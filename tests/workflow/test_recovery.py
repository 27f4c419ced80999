"""Kills, a full disk and damaged records: the same command carries on, and nothing is left behind."""

import json
import multiprocessing
import os
import random
import shutil
import signal
import subprocess
import sys
import tempfile
import time
import uuid
from collections import Counter
from contextlib import suppress
from functools import partial
from pathlib import Path

import psutil
import pytest
from project import Project, require, wait_until

# A shell's background job ignores SIGINT, and would pass that on.
AS_IN_A_TERMINAL = {"start_new_session": True, "preexec_fn": partial(signal.signal, signal.SIGINT, signal.SIG_DFL)}
# What is there once a phase has begun, and about how long that lasts.
PHASES = {
    "conversion": (".state/run/convert/*.log", 1.2),
    "trial": ("trials/*.log", 3),
    "table": (".state/run/table/*.log", 0.3),
    "report": (".state/run/report/*.log", 1),
}
UNRULY = """
    import os, signal, subprocess, sys, time
    from multiprocessing.shared_memory import SharedMemory
    from pathlib import Path

    with open("alive", "a") as log:
        print(sum(Path("/proc", pid).exists() for pid in Path("pids").read_text().split()), file=log)
    signal.signal(signal.SIGTERM, signal.SIG_IGN)
    name = f"{os.environ['MARK']}-{os.getpid()}"
    tracked, untracked = SharedMemory(f"{name}-tracked", create=True, size=8), open(f"/dev/shm/{name}-open", "w")
    daemon = subprocess.Popen(["sleep", "600"], start_new_session=True, pass_fds=[untracked.fileno()])
    Path(f"/dev/shm/{name}-output").touch()
    Path(f"/dev/shm/torch_{os.getpid()}_1_{name}").touch()
    with open("pids", "a") as log:
        print(daemon.pid, file=log)
    time.sleep(float(sys.argv[1]))
    os._exit(0)
"""


@pytest.fixture
def left(monkeypatch):
    """Gives the processes and temporary files that the test's runs still have."""
    mark, temporary = uuid.uuid4().hex, Path(tempfile.mkdtemp(dir="/tmp"))
    monkeypatch.setenv("MARK", mark)
    monkeypatch.setenv("TMPDIR", str(temporary))

    def processes():
        return [each for each in psutil.process_iter(["environ"]) if (each.info["environ"] or {}).get("MARK") == mark]

    shared = partial(Path("/dev/shm").glob, f"*{mark}*")
    yield lambda: [*processes(), *temporary.glob("benchlib-*/*"), *(e for e in shared() if "output" not in e.name)]
    for process in processes():
        process.kill()
    for file in shared():
        file.unlink()
    shutil.rmtree(temporary)


def kill_all(pid, number):
    family = [psutil.Process(pid), *psutil.Process(pid).children(recursive=True)]
    for signalled in (signal.SIGSTOP, number):
        for process in family:
            with suppress(psutil.NoSuchProcess):
                process.send_signal(signalled)


KILLS = {
    "ctrl-c": (os.killpg, signal.SIGINT),
    "kill": (os.kill, signal.SIGKILL),
    "kill-group": (os.killpg, signal.SIGKILL),
    "kill-all": (kill_all, signal.SIGKILL),
}


@pytest.mark.parametrize("seed", [pytest.param(seed, marks=pytest.mark.slow if seed > 0 else ()) for seed in range(50)])
def test_a_kill_at_a_random_moment_loses_nothing(project, left, seed):
    luck, (sign, seconds) = random.Random(seed), list(PHASES.values())[seed % 4]
    send, number = luck.choice(list(KILLS.values()))
    arguments, module = luck.choice([(["run"], "benchlib"), (["--cores", "all"], "snakemake")])
    project.quick("init")
    project.write("specs/first.yaml", "kind: loader\ndataset: {name: random, samples: 200}\nworkers: 1\nrepeats: 1")
    project.write("specs/work.sh", 'echo "$1" >> calls; sleep 0.1')
    spec = "kind: command\ncommand: [sh, work.sh, '{way}']\nmatrix: {way: [a, b]}\ncompare: {axis: way}\nrepeats: 3"
    project.write("specs/commands.yaml", spec)

    first = project.start(*arguments, module=module, **AS_IN_A_TERMINAL)
    wait_until(lambda: any(project.folder.glob(f"results/{sign}")), pause=0.01)
    time.sleep(luck.uniform(0, seconds))
    send(first.pid, number)
    first.wait(60)
    finished = {name: record for name, record in project.records().items() if record["status"] == "ok"}

    project.call(*arguments, module=module)
    records = project.records()
    assert finished.items() <= records.items()
    assert list(Counter(each["trial"] for each in records.values() if each["status"] == "ok").values()) == [1] * 7
    assert len((project.folder / "specs/calls").read_text().split()) <= 7
    assert [row["status"] for spec in ("commands", "first") for row in project.table("trials", spec)] == ["ok"] * 7
    assert [row["n"] for row in project.headline("seconds", "way", "commands").values()] == ["3", "3"]
    assert project.report.read_text().endswith("</html>")
    assert not [*project.folder.glob("re*/**/*.draft*"), *left()]


def test_a_child_is_gone_before_the_next_trial(project, left):
    project.write("unruly.py", UNRULY)
    project.write("pids", "")
    spec = f"kind: command\ncommand: [{sys.executable}, unruly.py, '{{nap}}']\nmatrix: {{nap: [0, 600]}}\ntimeout: 1.5"
    project.write("spec.yaml", f"{spec}\nrepeats: 2\ncompare: {{axis: nap}}")
    project.run(status=1)
    assert [row["status"] for row in project.table("trials")] == ["ok", "ok", "timeout", "timeout"]
    assert (project.folder / "alive").read_text().split() == ["0"] * 4
    assert not left()
    assert len(list(Path("/dev/shm").glob(f"{os.environ['MARK']}*output"))) == 4


@pytest.mark.parametrize(
    "kill", [pytest.param(kill, marks=pytest.mark.slow if kill == "kill-group" else ()) for kill in KILLS]
)
def test_a_stopped_round_leaves_nothing_and_resumes(project, left, kill):
    project.write("unruly.py", UNRULY)
    project.write("pids", "")
    project.write("work.sh", f"echo >> calls; [ $(wc -l < calls) != 2 ] || exec {sys.executable} unruly.py 600")
    spec = "kind: command\ncommand: [sh, work.sh, '{way}']\nmatrix: {way: [a, b, c]}\ncompare: {axis: way}\nrepeats: 1"
    project.write("spec.yaml", spec)
    send, number = KILLS[kill]
    first = project.start("run", "spec.yaml", **AS_IN_A_TERMINAL)
    try:
        wait_until(lambda: (project.folder / "pids").stat().st_size)  # a read would count as a trial's
        if kill == "kill":
            assert "another run is using this folder" in project.run(status=2)
    finally:
        send(first.pid, number)
    assert "Traceback" not in first.communicate(timeout=60)[0]
    if kill != "kill-all":
        wait_until(lambda: not left())
    new, reasons = project.measured_by()
    assert (len(new), reasons) == (2, {"its round was interrupted"})
    assert sorted(row["interrupted"] for row in project.table("trials")) == ["false", "true", "true"]
    assert sum("was interrupted" in row["note"] for row in project.table("summary")) == 2
    # With its tracker killed too, nothing shows whose a file of any name was.
    assert not [each for each in left() if not (kill == "kill-all" and str(each).endswith(("-tracked", "-open")))]


@pytest.mark.parametrize("full", ["disk", pytest.param("temporary", marks=pytest.mark.slow)])
def test_a_full_disk(left, full):
    project = Project(Path(os.environ["TMPDIR"]))
    fill = f"echo >> calls; [ $(wc -l < calls) != 2 ] || cat /dev/zero > {full}/hog"
    project.write("work.sh", fill + """; echo '{"ms": 1}' || true""")
    project.write("spec.yaml", "kind: command\ncommand: [sh, work.sh]\nmetric: {name: ms, better: lower}\nrepeats: 3")
    run = f"TMPDIR=$PWD/temporary {sys.executable} -m benchlib run spec.yaml -d disk"
    script = f"""
        mkdir disk temporary; mount -t tmpfs -o size=8m tmpfs {full}
        {run}; echo "status $?"; rm {full}/hog; {run}; echo "status $?"; cp -r disk/results .
    """
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.STDOUT, "text": True}
    output = subprocess.run(["unshare", "-rm", "sh", "-c", script], cwd=project.folder, **pipes).stdout
    first, second = output.split("status 1\n")
    assert full in first and "free some space, and the same command carries on" in first
    assert "Traceback" not in output
    assert second.endswith("status 0\n")
    assert [row["status"] for row in project.table("trials")] == ["ok"] * 3
    assert project.table("trials")[0]["attempt"] == "1"


@pytest.mark.slow
def test_a_long_temporary_path_hangs_no_worker(project, monkeypatch):
    monkeypatch.setenv("TMPDIR", str(project.write(f"{'long' * 15}/file", "").parent))
    project.write("spec.yaml", "kind: loader\ndataset: {name: random, samples: 64}\nworkers: 1\ntimeout: 60")
    project.run("spec.yaml", "--smoke")
    assert [row["status"] for row in project.table("trials")] == ["ok"]


@pytest.mark.slow
def test_a_damaged_record_is_named_and_measured_again(project):
    project.write("spec.yaml", "kind: command\ncommand: ['true']\nrepeats: 6")
    project.run_warm()
    (whole, record), *others = project.records().items()
    harms = [
        lambda each: json.dumps(each)[:100],
        lambda each: "\0" * 100,
        lambda each: json.dumps({name: each[name] for name in each if name != "files"}),
        lambda each: json.dumps(each | {"metrics": {"seconds": "fast"}}),
        lambda each: json.dumps(record),
    ]
    for harm, (name, each) in zip(harms, others, strict=True):
        project.write(f"results/trials/{name}", harm(each))
    output = project.run()
    assert all(f"the record {name} is damaged" in output for name, _ in others)
    assert whole not in output
    assert sorted(row["attempt"] for row in project.table("trials")) == ["1"] + ["2"] * 5
    assert project.plan()["to_run"] == 0


def test_a_run_in_a_namespace_spares_the_semaphores_of_a_run_outside():
    script = "from benchlib.run.processes.leftovers import scratch\nwith scratch(): input('ready\\n')"
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    require(not subprocess.run(["unshare", "-r", "true"]).returncode, "user namespaces")
    with subprocess.Popen(["unshare", "-r", sys.executable, "-c", script], **pipes) as inside:
        inside.stdout.readline()
        lock = multiprocessing.get_context("spawn").Lock()
        inside.communicate("\n")
    assert inside.returncode == 0 and Path(f"/dev/shm/sem.{lock._semlock.name[1:]}").exists()
