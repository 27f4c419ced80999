"""kind: script, on a script whose sleeps are known."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from pathlib import Path
from types import SimpleNamespace

import pytest
from project import SUPPORT, Project
from repository import Repository

from benchlib.kinds.script import metrics
from benchlib.measure.timing import Sampler
from benchlib.run.private_writes import private_view

HABITS = [
    *("slow-log", "slow-log,accumulates", "slow-log,accumulates,by-hand", "slow-data", "slow-log,evaluates,saves"),
    *("never-steps", "diverges", "frozen", "spawns"),
]


def write_spec(project, **keys):
    shutil.copy(SUPPORT / "planted_script.py", project.folder / "train.py")
    spec = {"kind": "script", "threads": 1, "repeats": 1, "min_seconds": 0, "timed_steps": 8}
    project.write("spec.yaml", json.dumps(spec | keys))


@pytest.fixture(scope="module")
def measured(tmp_path_factory):
    project, checkpoint = Project(tmp_path_factory.mktemp("script")), tmp_path_factory.mktemp("elsewhere") / "last.pt"
    checkpoint.write_text("a week of training")
    write_spec(project, command=[sys.executable, "train.py", "{habits}", str(checkpoint)], matrix={"habits": HABITS})
    project.run_warm(status=1)
    return project, checkpoint, {record["settings"]["habits"]: record for record in project.records().values()}


@pytest.mark.parametrize(
    ("habits", "sleeps"), [("slow-log", 0.02), ("slow-log,accumulates", 0.04), ("slow-log,accumulates,by-hand", 0.04)]
)
def test_a_step_is_one_update_of_all_the_weights(measured, habits, sleeps):
    record = measured[2][habits]
    assert record["status"] == "ok" and record["checks"] == ["finite loss", "weights changed"]
    assert sleeps < record["metrics"]["seconds_per_step"] < 4 * sleeps


def test_the_split_names_the_part_and_the_line(measured):
    project, _, records = measured
    assert records["slow-data"]["metrics"]["data_share"] > 0.6
    assert records["slow-log"]["metrics"]["rest_share"] > 0.6
    (site, share), *_ = records["slow-log"]["series"]["survey"]["lines"]
    assert (project.folder / "train.py").read_text().splitlines()[site["line"] - 1].strip() == "log()"
    assert share > 0.6


def test_evaluation_and_checkpoints_stand_apart_and_leave_no_file(measured):
    project, checkpoint, records = measured
    metrics = records["slow-log,evaluates,saves"]["metrics"]
    assert metrics["seconds_per_step"] < 0.1 and metrics["evaluation_seconds"] > 0.7
    assert "checkpoint_seconds" in metrics and "evaluation_seconds" in records["slow-log"]["unmeasured"]
    assert checkpoint.read_text() == "a week of training" and not (project.folder / "logs").exists()


def test_a_wait_for_a_core_counts_though_it_begins_in_benchlib_s_own_call(monkeypatch):
    def lose_the_core():
        time.sleep(0.05)
        return 0

    monkeypatch.setattr(metrics, "time", SimpleNamespace(perf_counter=time.perf_counter, process_time=lose_the_core))
    timer, sampler = metrics.StepTimer(SimpleNamespace(loaders=SimpleNamespace(restart_seconds=0))), Sampler(0)
    list(timer._block(2, sampler))
    assert sampler.timing.seconds >= 0.1


def test_what_no_overlay_covers_is_read_only(tmp_path):
    folders = covered, kept, scratch, other = [tmp_path / name for name in ("covered", "kept", "scratch", "other")]
    for folder in folders:
        folder.mkdir()
    with private_view([covered], [kept], scratch, is_sealed=True) as view:
        writes = [subprocess.run(["touch", folder / "new"], preexec_fn=view.enter).returncode for folder in folders]
    assert writes == [0, 0, 0, 1]
    assert (kept / "new").exists() and not (covered / "new").exists() and not (other / "new").exists()


@pytest.mark.slow
@pytest.mark.parametrize("place", ["/var/tmp", "/dev/shm"])
def test_files_in_the_system_s_temporary_folders_are_read_and_stay_untouched(project, place):
    with tempfile.TemporaryDirectory(dir=place) as folder:
        (checkpoint := Path(folder, "last.pt")).write_text("a week of training")
        write_spec(project, command=[sys.executable, "start.py", "saves", str(checkpoint)], changes="workers=2")
        start = f"assert 'week' in open('{checkpoint}').read()\nopen('{folder}.log', 'w')\nimport train\n"
        project.write("start.py", start)
        project.run_warm()
        assert checkpoint.read_text() == "a week of training" and not os.path.exists(f"{folder}.log")


def test_a_script_that_does_not_train_in_one_process_gets_no_time(measured):
    found = {habits: measured[2][habits]["status"] for habits in ("never-steps", "diverges", "frozen", "spawns")}
    assert found == {"never-steps": "invalid", "diverges": "invalid", "frozen": "invalid", "spawns": "unsupported"}


@pytest.mark.parametrize(
    "keys",
    [
        {"command": ["torchrun", "train.py"]},
        {"command": ["python", "-m", "torch.distributed.run", "train.py"]},
        {"command": ["sh", "train.sh"]},
        {"command": ["python", "-O", "train.py"]},
        {"command": ["python", "train.py"], "changes": "workers=many"},
    ],
)
def test_what_cannot_be_run_is_refused(project, keys):
    write_spec(project, **keys)
    assert "spec.yaml:1" in project.quick("check", "spec.yaml", status=2)


@pytest.mark.slow
def test_rivals_take_turns_without_meeting_each_other_s_files(project):
    command = [sys.executable, "train.py", "saves", "last.pt"]
    matrix = {"changes": ["none", "fused", "channels_last"]}
    write_spec(project, command=command, matrix=matrix, compare={"axis": "changes"}, split_step=False, turns=True)
    project.run_warm()
    trials = {row["changes"]: row for row in project.table("trials")}
    assert [trials[name]["status"] for name in matrix["changes"]] == ["ok", "ok", "unsupported"]
    assert not (project.folder / "last.pt").exists()


@pytest.mark.slow
def test_a_gate_finds_the_revision_that_slowed_the_step(project):
    compare = {"axis": "revision", "fail_if": ["slower"]}
    revisions = {"revision": ["HEAD", "working-tree"]}
    command = [sys.executable, "train.py", "saves", "last.pt"]
    write_spec(project, command=command, matrix=revisions, compare=compare, repeats=4, timed_steps=50)
    Repository(project.folder).commit("Start", {"train.py": (project.folder / "train.py").read_text()})
    project.edit("train.py", '0.02 * ("slow-log" in HABITS)', "0.02")
    project.run(status=1)
    assert project.verdicts() == ["slower"]


@pytest.mark.slow
def test_a_script_sets_its_variables_before_torch_loads_and_a_change_overrides_its_threads(project):
    write_spec(
        project, command=[sys.executable, "-m", "start", "plain"], changes="threads=1 allocator collector bfloat16"
    )
    start = """
        import os, sys
        assert "torch" not in sys.modules
        os.environ["MKL_DYNAMIC"] = "false"
        import torch
        torch.set_num_threads(3)
        import train
    """
    project.write("start.py", start)
    project.run_warm()
    (record,) = project.records().values()
    assert (record["status"], record["observed"]["start"], record["observed"]["threads"]) == ("ok", "fresh", 1)
    assert record["series"]["survey"]["threads_site"]["line"] == 5
