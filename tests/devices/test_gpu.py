"""What only a card can show: `pytest -m gpu`."""

import json
import re
import subprocess
import sys

import pytest
from kernel_cases import FAULTS, HONEST, PRECISIONS, fault_cases, honest_cases, planted
from kernel_problems import surprises
from kernel_trials import measure_all
from project import CHECKOUT

from benchmarks.explain import MODEL, MODELS, STEP

pytestmark = pytest.mark.gpu

GEMM = "kind: kernel\nkernel: {name: gemm, m: 4096, n: 4096, k: 4096}\ntarget: cuda\nrepeats: 1\nmin_seconds: 3\n"


def asked(code):
    """In a process of its own, so that this one holds no card during a trial."""
    return subprocess.run([sys.executable, "-c", code], capture_output=True, text=True, check=True).stdout.split()


def test_a_gemm_takes_what_torch_says_and_more_energy_than_idling(project):
    project.write("idle.yaml", "kind: command\ncommand: [sleep, 3]\ntarget: 'cuda:0'\nrepeats: 1")
    project.write("spec.yaml", GEMM + "matrix: {flush_l2: [false, true]}\ninclude: [{flush_l2: false, tf32: true}]")
    project.run("idle.yaml", "spec.yaml")
    (seconds,) = asked(
        "import torch; from torch.utils.benchmark import Timer; a, b = torch.randn(2, 4096, 4096, device='cuda');"
        "print(Timer('a @ b', globals={'a': a, 'b': b}).blocked_autorange(min_run_time=3).mean)"
    )
    warm, flushed, rounded = project.table("trials")
    assert [float(row["seconds_per_call"]) for row in (warm, flushed)] == pytest.approx([float(seconds)] * 2, rel=0.05)
    assert float(warm["gpu_watts"]) > 1.3 * float(project.table("trials", "idle")[0]["gpu_watts"])
    assert float(warm["gpu_utilisation"]) > 0.9
    assert flushed["joules_per_call"] == ""
    if asked("import torch; print(torch.cuda.get_device_capability() >= (8, 0))") == ["True"]:
        assert float(rounded["output_difference"]) > 10 * float(warm["output_difference"])


def test_a_kernel_beyond_the_cards_memory_is_oom(project):
    project.write(
        "spec.yaml",
        GEMM.replace("m: 4096, n: 4096, k: 4096", "k: 1") + "matrix: {kernel.m: [64, 16000000]}\nkernel.n: 65536",
    )
    project.run(status=1)
    assert [row["status"] for row in project.table("trials")] == ["ok", "oom"]


def test_the_target_chooses_the_card_that_is_used_and_read(project):
    uuids = asked("from torch.cuda import *; print(*(get_device_properties(i).uuid for i in range(device_count())))")
    last = len(uuids) - 1
    project.write("mine.py", f"def double(x):\n    assert str(x.device) == 'cuda:{last}'\n    return 2 * x")
    project.write(
        "spec.yaml",
        "kind: kernel\nkernel: {name: mine.py:double, shapes: [[1024]], flops: 1024}\nrepeats: 1\n"
        f"matrix: {{target: ['cuda:{last}', 'cuda:{last + 1}']}}",
    )
    project.run()
    assert [row["status"] for row in project.table("trials")] == ["ok", "unsupported"]
    (card,) = [card for record in project.records().values() for card in record["cards"]]
    assert card["uuid"] == f"GPU-{uuids[last]}" or card["uuid"].startswith("MIG")


@pytest.mark.parametrize(
    "spec",
    [
        "kind: loader\ndataset: digits\nmodel: convnet",
        "kind: train\ndataset: digits\nmodel: convnet\nquality: 0.9\nepochs: 10",
        "kind: inference\ndataset: digits\nmodel: convnet\nmatrix: {precision: [float32, float16]}",
        "kind: step\nmodel: alexnet-r\nprofile: true\nmatrix: {tf32: [false, true]}",
    ],
    ids=["loader", "train", "inference", "step"],
)
def test_every_kind_passes_its_checks_on_a_card(project, spec):
    project.write("spec.yaml", f"{spec}\ntarget: cuda\nrepeats: 1")
    project.run()
    assert {(record["status"], len(record["cards"])) for record in project.records().values()} == {("ok", 1)}


def product(side, operator="torch", **settings):
    kernel = {"name": "gemm"} | dict.fromkeys("mnk", side)
    return {"kernel": kernel, "operator": planted(operator), "precision": "bfloat16", "target": "cuda"} | settings


def test_the_clock_gives_the_profilers_time_from_5_us_to_1_ms():
    asked = subprocess.run([sys.executable, CHECKOUT / "benchmarks/card_clock.py", "--json"], stdout=subprocess.PIPE)
    rows = json.loads(asked.stdout)
    assert min(row["profiler"] for row in rows) < 6e-6 and max(row["profiler"] for row in rows) > 1e-3
    for row in rows:
        # Between two kernels a device rests for about a microsecond, which the profiler leaves out.
        assert 0.92 * row["profiler"] < row["benchlib"] < 1.08 * row["profiler"] + 2e-6, row


@pytest.mark.parametrize("flush", [True, False])
def test_a_slow_launch_is_reported_apart_and_a_wait_for_the_device_is_counted(flush):
    names = ("torch", "slow_to_launch", "waits_for_the_device", "on_a_joined_side_stream")
    plain, slow, waiting, joined = measure_all(
        {name: product(2048, name, flush_l2=flush, min_seconds=0.3) for name in names}
    ).values()
    assert [each.reason for each in (plain, slow, waiting, joined)] == [""] * 4
    assert slow.metrics["seconds_per_call"] == pytest.approx(plain.metrics["seconds_per_call"], rel=0.1)
    assert plain.metrics["launch_seconds"] < 1e-4 and 3e-4 < slow.metrics["launch_seconds"] < 5e-4
    assert (
        min(each.metrics["seconds_per_call"] for each in (waiting, joined)) > 0.95 * plain.metrics["seconds_per_call"]
    )
    assert plain.caveats == slow.caveats == [] and "timed with its launch" in waiting.caveats[0]


@pytest.mark.parametrize("side", [256, 4096])
def test_work_on_a_stream_that_nobody_waits_for_is_invalid(side):
    names = ["on_a_side_stream", "on_a_side_stream_that_is_not_joined", "on_a_side_stream_that_starts_early"]
    outcomes = measure_all({name: product(side, name) for name in names})
    assert {name: each.status for name, each in outcomes.items()} == dict.fromkeys(names, "invalid")


def test_tf32_is_refused_unless_it_is_asked_for_and_jax_obeys_that():
    cases = [(name, tf32) for name in ("lets_all_of_torch_round", "jax_product") for tf32 in (False, True)]
    outcomes = measure_all({case: product(1024, case[0], precision="float32", tf32=case[1]) for case in cases})
    assert [each.status for each in outcomes.values()] == ["invalid", "ok", "ok", "ok"], outcomes
    exact, rounded = (outcomes["jax_product", tf32].metrics["output_difference"] for tf32 in (False, True))
    assert rounded > 30 * exact


@pytest.mark.parametrize("precision", PRECISIONS)
def test_planted_faults_are_invalid_on_a_card(precision):
    cases = {key: case for key, case in fault_cases(target="cuda").items() if key[1] == precision}
    # A card makes the CPU's product in less than the 20 µs that a saving must exceed.
    cases["remembers_until_some_values_change", precision]["kernel"] = product(4096)["kernel"]
    missed = {
        name: each.reason or each.status
        for (name, _), each in measure_all(cases).items()
        if not (each.status == "invalid" and re.search(FAULTS[name][1], each.reason))
    }
    assert missed == {}


def test_constant_weights_are_varied_and_random_references_are_followed_on_a_card(tmp_path):
    assert surprises(tmp_path, target="cuda") == {}


@pytest.mark.parametrize("family", HONEST)
def test_honest_operators_pass_on_a_card(family):
    outcomes = measure_all(honest_cases(family, len(HONEST[family]), target="cuda"))
    assert {key: each.reason for key, each in outcomes.items() if each.status != "ok"} == {}


def test_an_added_operator_is_explained_by_its_kernels(project):
    for name, extra in {"before.py": "", "work.py": "        x = x.cumsum(0)\n"}.items():
        project.write(name, MODEL.format(width=4096, extra=extra))
    project.write("spec.yaml", MODELS + STEP.format(4096) + "target: cuda\nrepeats: 1\nmin_seconds: 0.1\n")
    project.call("explain", "spec.yaml", "--explain-seconds", "1")
    assert project.table("causes")[0]["function"] == "aten::cumsum"
    assert '"cuda' not in (project.folder / "results/spec/stacks.speedscope.json").read_text()
