"""Code that changes a setting after benchlib has applied it."""

import json
import os
import subprocess
import sys

import jobs
import pytest
from compute_trial import measure

from benchlib.core.tasks import Outcome
from benchlib.devices.cpu.cgroups import usable_cores
from benchlib.measure.cores import thread_count
from benchlib.measure.effective_settings import EffectiveSettings
from benchlib.measure.ranks import Group

GEMM = {"kernel": "gemm", "kernel__m": 8, "kernel__n": 8, "kernel__k": 8, "min_seconds": 0}
# These flags can be set and read without a card.
SCRIPT = """
import json, os, sys
from benchlib.core.tasks import Outcome
from benchlib.measure.effective_settings import EffectiveSettings
from benchlib.measure.ranks import Group

settings = {"target": sys.argv[1], "tf32": False, "cudnn_benchmark": False}
effective = EffectiveSettings(settings)
import torch
exec(sys.argv[2])
effective.report(outcome := Outcome(), Group(0, 1, None))
print(json.dumps([outcome.observed, outcome.caveats]))
"""


def caveat(change):
    return f"ran with {change}, since its own code changed that"


def after(code, target, threads=2):
    variables = os.environ | dict.fromkeys(("OMP_NUM_THREADS", "MKL_NUM_THREADS"), str(threads))
    return json.loads(subprocess.check_output([sys.executable, "-c", SCRIPT, target, code], env=variables))


def test_the_thread_count_is_the_runners_or_else_the_usable_cores(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "37,2")
    assert thread_count() == 37
    monkeypatch.delenv("OMP_NUM_THREADS")
    assert thread_count() == usable_cores()
    EffectiveSettings({"target": "cpu"}).report(outcome := Outcome(), Group(0, 1, None))
    assert outcome.caveats == []


def test_a_step_records_what_its_constructor_and_its_calls_changed():
    outcome = measure("step", model="planted_compute.py:Overriding", input_shape=[4], min_seconds=0)
    assert (outcome.observed["threads"], outcome.observed["float32 matmul precision"]) == (2, "high")
    changes = ["deterministic algorithms on instead of off", "float32 matmul precision high instead of highest"]
    assert outcome.caveats == list(map(caveat, [*changes, "threads 2 instead of 1"]))


def test_a_forward_pass_has_no_gradients_whatever_its_code_asks(tmp_path):
    (tmp_path / "mine.py").write_text("import torch\ntorch.set_grad_enabled(False)\nnet = torch.nn.Linear(4, 2)")
    outcome = measure("step", model=f"{tmp_path}/mine.py:net", mode="forward", input_shape=[4], min_seconds=0)
    assert (outcome.observed["gradient mode"], outcome.caveats) == ("off", [])


def test_a_kernel_records_what_was_changed_on_import_or_for_a_moment(tmp_path):
    (tmp_path / "mine.py").write_text("import torch\ntorch.set_grad_enabled(False)\nproduct = torch.mm")
    plain, imported, momentary = (
        measure("kernel", **GEMM, operator=operator)
        for operator in ("torch", f"{tmp_path}/mine.py:product", "planted_compute.py:rounding_for_a_moment")
    )
    assert plain.caveats == [] and imported.caveats == [caveat("gradient mode off instead of on")]
    assert momentary.caveats == [caveat("float32 matmul precision high instead of highest")]
    assert (plain.observed["gradient mode"], imported.observed["gradient mode"]) == ("on", "off")


@pytest.mark.parametrize("kind", ["loader", "train\nquality: 0.1\nepochs: 1", "inference\nmin_seconds: 0"])
@pytest.mark.slow
def test_the_verdict_of_each_kind_with_a_dataset_names_an_override(project, kind):
    net = "torch.nn.Sequential(torch.nn.Flatten(), torch.nn.Linear(192, 10))"
    project.write(
        "mine.py", f"import torch\ndef plain(): return {net}\ndef greedy(): torch.set_num_threads(2); return plain()"
    )
    rivals = "matrix: {model: [mine.py:plain, mine.py:greedy]}\ncompare: {axis: model}\nrepeats: 1"
    project.write("spec.yaml", f"kind: {kind}\ndataset: {{name: digits, limit: 64}}\nthreads: 1\n{rivals}")
    jobs.measure(project)
    plain, greedy = (row["note"] for row in project.table("summary") if row["verdict"] or "threads" in row["note"])
    assert "threads" not in plain and greedy.count("threads") == 1 and caveat("threads 2 instead of 1") in greedy


@pytest.mark.parametrize(
    ("code", "tf32"),
    [
        ("torch.set_float32_matmul_precision('high')", "on for products"),
        ("torch.backends.cudnn.conv.fp32_precision = 'tf32'", "on for convolutions"),
    ],
)
def test_a_cards_settings(code, tf32):
    observed, caveats = after(f"{code}; torch.backends.cudnn.benchmark = True", "cuda")
    assert (observed["tf32"], observed["cudnn_benchmark"]) == (tf32, "on")
    assert caveats == [caveat("cudnn_benchmark on instead of off"), caveat(f"tf32 {tf32} instead of off")]


def test_code_that_brings_torch_with_it():
    code = "torch.set_num_threads(3); os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])"
    _, caveats = after(code, "cpu")
    assert caveats == [caveat(f"cores 1 instead of {len(os.sched_getaffinity(0))}"), caveat("threads 3 instead of 2")]


def test_what_changes_nothing_brings_no_caveat():
    assert after("torch.backends.cudnn.benchmark = True", "cpu", threads=4 * os.cpu_count())[1] == []
