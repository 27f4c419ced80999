"""Steps that draw random numbers, or use another optimizer than SGD, are held to their reference like any other."""

import pytest
import torch
from compute_trial import measure
from project import CHECKOUT
from torch.nn import functional

from benchlib.components._generators import torch_state
from benchlib.kinds.step import torch_model

NOISY = {"model": "planted_compute.py:Noisy", "input_shape": [16], "classes": 1000, "min_seconds": 0}
CLEARING = {"optimizer": "planted_compute.py:ClearingSigns", "learning_rate": 0.001}


def test_a_random_step_with_adam_is_compared_through_the_command_line(project):
    project.write("planted.py", (CHECKOUT / "tests/support/planted_compute.py").read_text())
    project.write(
        "spec.yaml",
        "kind: step\nmodel: planted.py:Noisy\ninput_shape: [16]\nclasses: 1000\nprecision: bfloat16\noptimizer: adam\n"
        "matrix: {model.fault: [none, scaled output, scaled gradient]}\nmin_seconds: 0\nrepeats: 1",
    )
    project.run_warm(status=1)
    honest, output, gradient = project.table("trials")
    assert honest["status"] == "ok" and 0 < float(honest["update_difference"]) < 0.05
    assert "first outputs differ" in output["reason"] and "first update of" in gradient["reason"]


def test_gradients_are_compared_before_an_own_optimizer_clears_them():
    outcome = measure("step", **NOISY, **CLEARING, precision="bfloat16", model__fault="scaled gradient")
    assert outcome.status == "invalid" and "first update of" in outcome.reason


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        NOISY | CLEARING | {"ranks": 2, "micro_batches": 2},
        NOISY | {"framework": "pytorch-compiled", "optimizer": "rmsprop"},
        NOISY | {"mode": "forward", "precision": "float16"},
        {"model": "torchvision", "model__architecture": "efficientnet_b0", "image_size": 64, "batch_size": 8}
        | {"memory_format": "channels_last", "optimizer": "adamw", "min_seconds": 0},
    ],
    ids=["ranks", "compiled", "forward", "stochastic depth"],
)
def test_an_honest_random_step_passes(given):
    outcome = measure("step", **given)
    assert "output" in outcome.checks and list(outcome.unchecked) == ["dropout"], outcome
    assert ("first gradient" in outcome.checks) == ("mode" not in given)


@pytest.mark.slow
def test_a_step_that_permutes_at_random_says_what_was_not_compared():
    outcome = measure("step", **NOISY | {"model": "planted_compute.py:Mixing"}, precision="bfloat16")
    assert "parameters" in outcome.checks and list(outcome.unchecked) == ["output, first update"]


def test_fixed_draws_have_their_distributions_in_any_type_and_layout_and_end_with_their_block():
    ones, before = torch.ones(8, 8, 16, 16), torch_state("cpu")
    other = ones.to(torch.bfloat16, memory_format=torch.channels_last)
    with torch_model.fixed_draws("cpu"):
        assert torch.rand_like(ones).equal(torch.rand_like(other).float())
        assert functional.dropout(ones, 0.25).bool().equal(torch.native_dropout(other, 0.25, True)[1])
        draws = [functional.dropout(ones, 0.25), torch.rand_like(ones), torch.randn_like(ones).square()]
        draws += [torch.randint_like(ones, 2, 6), torch.bernoulli(ones / 4), ones.clone().exponential_(2)]
    assert [float(each.mean()) for each in draws] == pytest.approx([1, 0.5, 1, 3.5, 0.25, 0.5], rel=0.1)
    assert torch_state("cpu") == before and not torch.rand(8).equal(torch.rand(8))
