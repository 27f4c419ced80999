"""The tolerance of a kernel's check, its memory, and the arithmetic of KernelBench's problems."""

import itertools
import os
from functools import partial
from pathlib import Path
from types import SimpleNamespace

import pytest
import torch
from compute_trial import settings_of
from kernel_problems import HEAD
from planted_kernels import softmax_by_logarithms

from benchlib import devices
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import Task
from benchlib.kinds.kernel import variations
from benchlib.kinds.kernel.arguments import Arguments, result_of
from benchlib.kinds.kernel.referee import Referee, arithmetic
from benchlib.kinds.kernel.subject import open_operation
from benchlib.measure.ranks import Group
from benchlib.ml.contracts.compute import Operation
from benchmarks import kernel_memory

SOFTMAX = Operation(torch.softmax, (), None, partial(torch.softmax, dim=-1), gradients=[0])


def judge(operation, function, given, others=(), settings=None):
    referee = Referee(operation, settings or settings_of("kernel", kernel="gemm"), Group(0, 1, Path()), arithmetic())
    errors = referee.errors(given, result_of(operation, function, given), referee.right(given))
    referee.judge(given, errors, "on unusual inputs, ", others)


def scores(lead=0):
    """With a `lead`, each row's softmax is all but one-hot, and its gradient nearly cancels."""
    values = 30 * torch.randn(16, 256)
    values[:, 0] = values.amax(-1) + lead if lead else values[:, 0]
    return Arguments([values.requires_grad_()], {})


def test_a_result_that_is_small_by_chance_is_held_to_the_error_of_its_like():
    torch.manual_seed(0)
    saturated, others = scores(lead=12), (scores() for _ in itertools.count())
    with pytest.raises(Invalid):
        judge(SOFTMAX, softmax_by_logarithms, saturated)
    judge(SOFTMAX, softmax_by_logarithms, saturated, others)
    for given in (scores(lead=5), scores()):
        with pytest.raises(Invalid):
            judge(SOFTMAX, lambda x: (x.half() - x.half().logsumexp(-1, keepdim=True)).exp().float(), given, others)


def test_a_result_that_is_large_by_chance_widens_no_tolerance():
    others = (Arguments([scale * torch.randn(1000)], {}) for scale in itertools.cycle([1, 1, 1e6]))
    with pytest.raises(Invalid):
        judge(Operation(torch.neg, (), None, torch.neg), lambda x: -1.0001 * x, next(others), others)


@pytest.mark.parametrize("case", ["doubled-bfloat16", "outer-float32"])
def test_the_checks_take_at_most_three_times_the_result(monkeypatch, case):
    monkeypatch.setattr(variations, "_VARIATIONS", dict([*variations._VARIATIONS.items()][-1:]))
    assert 0 < kernel_memory.multiple(*kernel_memory.CASES[case], side=1024) <= 3


@pytest.mark.parametrize(
    ("given", "switches"),
    [
        ({"kernel": "module", "kernel.path": "problem.py"}, (False, True, False)),
        (
            {"kernel": "module", "kernel.path": "problem.py", "tf32": False, "cudnn_benchmark": True},
            (False, False, True),
        ),
        ({"kernel": "module", "kernel.path": "problem.py", "tf32": True}, (True, True, False)),
        ({"kernel": "convolution"}, (False, False, True)),
    ],
)
def test_only_problems_get_the_defaults_of_torch(monkeypatch, given, switches):
    # Stand-ins for the switches, since torch's own cannot be put back as they were.
    card, matmul, cudnn = devices.of("cuda"), SimpleNamespace(), SimpleNamespace()
    monkeypatch.setattr(torch.backends.cuda, "matmul", matmul)
    monkeypatch.setattr(torch.backends, "cudnn", cudnn)
    card.set_arithmetic(settings_of("kernel", target="cuda", **given))
    assert (matmul.allow_tf32, cudnn.allow_tf32, cudnn.benchmark) == switches


def test_on_a_card_only_a_problem_with_convolutions_may_round_as_tf32_does(tmp_path):
    def check(layer, **written):
        (tmp_path / "problem.py").write_text(f"{HEAD}\ndef Model():\n    return nn.{layer}\n")
        settings = settings_of("kernel", kernel="module", kernel__path="problem.py", target="cuda", **written)
        operation = open_operation(Task("kernel", settings, str(tmp_path)), "cpu")
        given = Arguments(*operation.make_inputs())
        judge(operation, lambda x: operation.function(x.half().float()), given, settings=settings)

    check("Conv1d(4, 4, 3)")
    for layer, written in [("Linear(8, 8)", {}), ("Conv1d(4, 4, 3)", {"tf32": False})]:
        with pytest.raises(Invalid):
            check(layer, **written)


@pytest.mark.slow
def test_a_candidate_builds_its_extension_with_the_ninja_that_came_with_benchlib(project):
    project.write("problem.py", f"{HEAD}\nclass Model(nn.ReLU):\n    pass\n")
    project.write(
        "candidate.py",
        """
        import ctypes
        import torch
        from torch.utils.cpp_extension import load_inline

        SOURCE = 'extern "C" void relu(float *x, int n) { while (n--) x[n] = x[n] > 0 ? x[n] : 0; }'
        built = ctypes.CDLL(load_inline("relu", SOURCE, is_python_module=False, no_implicit_headers=True))

        class ModelNew(torch.nn.Module):
            def forward(self, x):
                built.relu(ctypes.c_void_p((result := x.clone()).data_ptr()), x.numel())
                return result
        """,
    )
    spec = "kind: kernel\nkernel: {name: module, path: problem.py}\noperator: candidate.py:ModelNew\nrepeats: 1"
    project.write("spec.yaml", f"{spec}\nmin_seconds: 0\nenv: {{PATH: '{os.defpath}'}}")
    project.run_warm()
    assert [row["status"] for row in project.table("trials")] == ["ok"]
