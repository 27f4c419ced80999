"""benchlib speedup: what it advises, and above all what it refuses."""

import json
import os
import shutil
import subprocess
import sys
from dataclasses import replace

import pytest
from project import SUPPORT

from benchlib.core.scripts import LoaderFacts, ModelFacts, OptimizerFacts, Site, Survey, Trace
from benchlib.speedup.candidates import candidates
from benchlib.speedup.edits import edits_of
from benchlib.speedup.proof import Baseline, judge

STEPS = 16


def speedup(project, habits, *options, status=0):
    shutil.copy(SUPPORT / "planted_script.py", project.folder / "train.py")
    words = ["speedup", "--json", *options, "--", sys.executable, "train.py", habits, "last.pt"]
    # On one core no other number of threads is tried.
    core = {min(os.sched_getaffinity(0))}
    process = project.start(*words, stderr=subprocess.PIPE, preexec_fn=lambda: os.sched_setaffinity(0, core))
    output, progress = process.communicate(timeout=900)
    answer = json.loads(output)
    assert process.returncode == answer["status"] == status, progress
    return answer


def fates(answer, name):
    return {change["fate"] for change in answer["speedup"]["changes"] if name in change["change"]}


def test_workers_that_would_share_a_seed_are_refused_though_they_are_faster(project):
    answer = speedup(project, "slow-data,noise,one-seed")
    assert answer["speedup"]["bottleneck"] == "data" and fates(answer, "workers") == {"refused"}
    assert all("NumPy" in change["reason"] for change in answer["speedup"]["changes"] if "workers" in change["change"])


@pytest.mark.slow
def test_a_slow_transform_is_mended_at_its_line(project):
    answer = speedup(project, "slow-data,noise,saves", "--max-seconds=1")["speedup"]
    advice = next(change for change in answer["changes"] if change["fate"] == "advised")
    assert advice["change"].startswith("workers=") and advice["high"] < 0.9 and advice["rounds"] >= 4
    (edit,) = advice["edits"]
    assert "DataLoader(" in (project.folder / edit["file"]).read_text().splitlines()[edit["line"] - 1]
    assert {path.name for path in project.folder.iterdir()} == {"train.py", "results", "reports"}


@pytest.mark.slow
@pytest.mark.parametrize(
    ("habits", "change"),
    [
        ("slow-data,stream", "workers"),
        ("slow-data,noise,own-generator", "workers"),
        ("slow-data,noise,seed-by-number", "workers"),
        ("cares-for-fused", "fused"),
    ],
)
def test_a_change_that_alters_the_training_is_refused(project, habits, change):
    assert fates(speedup(project, habits), change) == {"refused"}


@pytest.mark.slow
def test_a_script_that_never_steps_gets_a_reason(project):
    answer = speedup(project, "never-steps", status=1)
    assert answer["speedup"] is None and "training step" in answer["error"]


@pytest.mark.parametrize(
    "words",
    [
        [],
        ["--", "torchrun", "train.py"],
        ["--set", "repeats=2", "--", "python", "train.py"],
        ["--set", "timeout=soon", "--", "python", "train.py"],
        ["--max-seconds=nan", "--", "python", "train.py"],
    ],
)
def test_bad_input_is_refused_before_anything_runs(project, words):
    assert ".yaml" not in project.quick("speedup", *words, status=2)
    assert not list(project.folder.iterdir())


def trace(errors=(0,) * STEPS, **parts):
    found = Trace([[step] for step in range(STEPS)], [0] * STEPS, list(errors), distances=list(errors))
    return replace(found, **{"loss_errors": [0] * STEPS, "lengths": [1] * STEPS} | parts)


ROUNDING = [1e-6 * 1.8**step for step in range(STEPS)]
OTHER_BATCHES = [[-step] for step in range(STEPS)]


@pytest.mark.parametrize(
    ("free", "held", "is_stream", "is_equal"),
    [
        (trace(), trace(), True, True),
        (trace(ROUNDING), trace(ROUNDING), False, True),
        (trace(batches=OTHER_BATCHES), trace(), False, True),
        (trace(batches=OTHER_BATCHES), trace(), True, False),
        (trace(batches=OTHER_BATCHES, repeated_streams=["NumPy"]), trace(), False, False),
        (trace(batches=OTHER_BATCHES, repeated_epochs=["NumPy"]), trace(), False, False),
        (trace(batches=OTHER_BATCHES), trace(batches=OTHER_BATCHES), False, False),
        (trace(ROUNDING), trace(inputs=[1] * STEPS), False, False),
        # Less than rounding has grown to by the end, but there from the first step.
        (trace(ROUNDING), trace([5e-3] * STEPS), False, False),
        (trace(ROUNDING), trace([0] * 8 + [0.1] * 8), False, False),
        (trace(ROUNDING), trace(ROUNDING, loss_errors=[1e-3] * STEPS), False, False),
    ],
)
def test_only_rounding_and_other_random_streams_pass(free, held, is_stream, is_equal):
    assert judge(Baseline(trace(), trace(), [trace(ROUNDING)]), free, held, is_stream).is_equal == is_equal


@pytest.mark.parametrize("nudged", [trace([0.3] * STEPS), trace(ROUNDING, batches=OTHER_BATCHES)])
def test_a_script_that_does_not_repeat_itself_proves_nothing(nudged):
    assert not judge(Baseline(trace(), trace(), [nudged]), trace(ROUNDING), trace(ROUNDING), False).is_equal


def survey_of(site, device="cpu"):
    loader, optimizer = LoaderFacts(site, 0, 0, False, False, False, 1000), OptimizerFacts("AdamW", site, ["fused"])
    return Survey(site.file, [loader], [optimizer], [ModelFacts("Net", site, False)], device, 1, None, False)


@pytest.mark.parametrize(
    ("device", "shares", "expected"),
    [
        ("cpu", {}, []),
        ("cpu", {"data_share": 0.1}, [{"workers": 2}]),
        ("cpu", {"optimizer_share": 0.2, "collector_share": 0.1}, [{"fused": 0}, {"collector": 0}]),
        ("cuda", {}, [{"pin_memory": 0}, {"cudnn_benchmark": 0}, {"tf32": 0}, {"bfloat16": 0}]),
    ],
)
def test_only_what_the_split_suggests_is_tried(device, shares, expected):
    metrics = {"seconds_per_step": 1, "data_share": 0, "optimizer_share": 0, "worker_restart_share": 0} | shares
    assert list(candidates(survey_of(Site(), device), metrics, cores=1, may_compile=False)) == expected


def test_a_trainer_s_edits_go_to_its_arguments(project):
    file = str(project.write("train.py", "import torch\narguments = TrainingArguments()\nTrainer().train()\n"))
    edits = edits_of({"workers": 2, "fused": 0, "threads": 1}, survey_of(Site(file, 3, "transformers")))
    assert [edit.site.line for edit in edits] == [2, 2, 1]
    assert "dataloader_num_workers=2" in edits[0].action and "adamw_torch_fused" in edits[1].action
