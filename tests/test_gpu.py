"""What only a card can show: `pytest -m gpu`."""

import subprocess
import sys

import pytest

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
