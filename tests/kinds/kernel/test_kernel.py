"""`kind: kernel` on operators whose time, work or fault is known."""

import json
import os
import shutil
import time
import timeit
from functools import partial
from statistics import median

import pytest
import torch
from compute_trial import accounted, measure
from project import CHECKOUT, browse

from benchlib.ml.compute import peak

SPEC = """
    kind: kernel
    min_seconds: 0.05
    threads: 1
    matrix:
      kernel: [{name: gemm, m: 48, n: 32, k: 20, transpose: a}]
      operator: [torch, planted.py:one_wrong_value, planted.py:rounded_factors, planted.py:remembering]
    include:
      - kernel: {name: convolution, w: 12, h: 9, c: 2, n: 3, k: 4, filter_w: 5, pad: 1, stride: 2}
        direction: input-gradient
      - {kernel: {name: recurrent, cell: gru, hidden: 16, batch: 2, steps: 5}, direction: backward, dtype: fp16}
      - {kernel: {name: attention, heads: 2, length: 16, size: 8, causal: true}, precision: bfloat16}
      - {kernel: {name: all-reduce, floats: 1000}}
      - {kernel: {name: planted.py:slow_double, reference: planted.py:double, shapes: [[10, 10]], flops: 1e9}}
    repeats: 1
"""


@pytest.fixture(scope="module")
def ran(shared_project):
    shutil.copy(CHECKOUT / "tests/support/planted_compute.py", shared_project.folder / "planted.py")
    shared_project.write("spec.yaml", SPEC)
    shared_project.run(status=1, env=os.environ | {"ACCOUNTS": str(shared_project.folder)})
    return shared_project


@pytest.fixture(scope="module")
def rows(ran):
    return {row["kernel"]: row for row in ran.table("trials") if row["status"] == "ok"}


def test_each_kernel_is_checked_and_has_its_operations(rows):
    assert {name: float(row["flops"]) for name, row in rows.items()} == {
        "gemm": 2 * 48 * 32 * 20,
        "convolution": 2 * 3 * (5 * 5) * 4 * 2 * 15,
        "recurrent": 2 * (2 * 5 * 2 * 3 * 16 * 32),
        "attention": 4 * 2 * (16 * 17 / 2) * 8,
        "all-reduce": 1000,
        "planted.py:slow_double": 1e9,
    }
    for row in rows.values():
        assert float(row["tflops"]) * 1e12 * float(row["seconds_per_call"]) == pytest.approx(float(row["flops"]))
    differences = [float(rows[name]["output_difference"]) for name in ("gemm", "recurrent", "attention")]
    assert differences[0] < 1e-5 < min(differences[1:])  # so the half precisions were really used


def test_a_known_time_is_found(ran, rows):
    row = rows["planted.py:slow_double"]
    found = float(row["seconds_per_call"])
    assert any(0.05 <= own <= found < 1.15 * own for own in accounted(ran.folder / "slow_double", int(row["calls"])))


def test_five_slow_first_calls_are_not_in_the_time(tmp_path, monkeypatch):
    monkeypatch.setenv("ACCOUNTS", str(tmp_path))
    shape = {f"kernel__{side}": 64 for side in "mnk"}
    outcome = measure("kernel", kernel="gemm", **shape, operator="planted_compute.py:slow_start")
    assert (outcome.status, outcome.caveats) == ("ok", []) and outcome.metrics["warmup_seconds"] > 3 * 0.3
    last = accounted(tmp_path / "slow_start", outcome.metrics["calls"])[-1]
    assert outcome.metrics["seconds_per_call"] == pytest.approx(last, rel=0.25)


def test_the_peaks_are_those_that_plain_calls_reach(request):
    """These are timed on this thread's own clock, which stands still while other processes have its core."""
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    square, streamed = torch.rand(768, 768), torch.ones(2, 64 << 20)
    timings = partial(timeit.repeat, timer=time.thread_time, number=1, repeat=3)
    computes, bandwidths = [], []
    for _ in range(5):  # in pairs, since other work's share of the core and of the memory bus comes and goes
        plain_tflops = 2 * 768**3 / min(timings(lambda: square @ square)) / 1e12
        computes.append(peak.peak_tflops("float32", "cpu") / plain_tflops)
        plain_gb_per_s = 1.5 * streamed.nbytes / min(timings(lambda: streamed[0].add_(streamed[1]))) / 1e9
        bandwidths.append(peak.peak_gb_per_s("cpu") / plain_gb_per_s)
    assert median(bandwidths) == pytest.approx(1, rel=0.3)
    # On some processors the convolution's library does up to twice as well as the product's.
    assert 0.7 < median(computes) < 2.5


def test_wrong_kernels_are_invalid(ran):
    wrong = [row for row in ran.table("trials") if row["operator"] not in ("torch", row["kernel"])]
    assert [(row["status"], row["tflops"]) for row in wrong] == [("invalid", "")] * 3
    assert all("differs from the float64 reference" in row["reason"] for row in wrong)


@pytest.mark.slow
def test_a_peak_that_a_stall_halved_gives_way_to_the_best_of_the_repeats(project):
    project.write("spec.yaml", "kind: kernel\nkernel: {name: gemm, m: 8, n: 8, k: 8}\nmin_seconds: 0.01\nrepeats: 3")
    project.run_warm()
    peaks = {1: (0.2, 10), 2: (0.1, 9.5), 3: (0.19, 1)}
    for name, record in project.records().items():
        compute, bandwidth = peaks[record["repeat"]]
        record["measured_once"] = []
        record["metrics"] |= {"tflops": 0.15, "peak_tflops": compute, "gb_per_s": 8, "peak_gb_per_s": bandwidth}
        record["metrics"] |= {"utilisation": 0.15 / compute, "roofline_share": max(0.15 / compute, 8 / bandwidth)}
        project.write(f"results/trials/{name}", json.dumps(record))
    shutil.rmtree(project.folder / "results/spec")
    project.run_warm()
    shares = [float(row[name]) for row in project.table("trials") for name in ("utilisation", "roofline_share")]
    assert shares == pytest.approx([0.75, 0.8, 0.75, 8 / 9.5, 0.15 / 0.19, 0.8])
    (typical,) = (row for row in project.table("summary") if row["metric"] == "utilisation")
    assert float(typical["value"]) == pytest.approx((0.75 * 0.75 * 0.15 / 0.19) ** (1 / 3))


def test_the_roofline(ran, rows):
    gemm = {name: float(rows["gemm"][name]) for name in ("flops_per_byte", "tflops", "peak_tflops", "utilisation")}
    assert gemm["flops_per_byte"] == pytest.approx(2 * 48 * 32 * 20 / (4 * (48 * 20 + 20 * 32 + 48 * 32)))
    # An input's gradient reads the filters and the outputs' gradient, and is as large as the images.
    moved = 4 * (4 * 2 * 15 + 3 * 4 * 25 + 3 * 2 * 9 * 12)
    assert float(rows["convolution"]["flops"]) / float(rows["convolution"]["flops_per_byte"]) == pytest.approx(moved)
    assert gemm["utilisation"] == pytest.approx(gemm["tflops"] / gemm["peak_tflops"])
    ceiling = min(gemm["peak_tflops"], gemm["flops_per_byte"] * float(rows["gemm"]["peak_gb_per_s"]) / 1000)
    assert float(rows["gemm"]["roofline_share"]) == pytest.approx(gemm["tflops"] / ceiling)
    assert rows["all-reduce"]["roofline_share"] == "" and rows["all-reduce"]["bus_gb_per_s"]
    assert "invalid" in {failure["status"] for failure in ran.answer()["failures"]}
    with browse(ran.report) as page:
        assert page.inner_text("body").count("FLOP for each byte") == 3  # one for each precision
        assert page.complaints == []


@pytest.mark.parametrize(
    ("settings", "complaint"),
    [
        ("kernel: {name: gemm, m: 4, n: 4}", "`kernel.k` is missing"),
        ("kernel: {name: gemm, m: 4, n: 4, k: 4}\nranks: 2", "spec.yaml:3: gemm runs in one process"),
        ("kernel: {name: convolution, w: 2, h: 9, c: 1, n: 1, k: 1}", "the filter is larger than the padded image"),
        ("kernel: torch:tanh", "`kernel.shapes` is missing"),
        ("kernel: {name: all-reduce, floats: 4}\noperator: mine", "spec.yaml:3: `mine` names no function"),
    ],
)
def test_mistakes_are_named(project, settings, complaint):
    project.write("spec.yaml", f"kind: kernel\n{settings}")
    assert complaint in project.quick("check", "spec.yaml", status=2)
