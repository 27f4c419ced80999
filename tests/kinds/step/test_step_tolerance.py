"""A step's checks in the lower precisions, whose tolerance is the reference's own error times a factor."""

import sys

import pytest
import torch
from compute_trial import settings_of
from project import SUPPORT

from benchlib.core.tasks import Outcome, Task
from benchlib.kinds.step import evidence, rank, reference
from benchlib.kinds.step.checks import Rounding
from benchlib.kinds.step.subject import Subject
from benchlib.measure.launch import attempt
from benchlib.measure.ranks import Group
from benchlib.ml import catalog
from benchlib.ml.frameworks import _torch

FAULTY = {"model": "planted_compute.py:FaultyInHalf", "input_shape": [16], "classes": 1000, "batch_size": 16}
SPECTRAL = {"model": "planted_compute.py:spectral", "input_shape": [64]}
# The fixed shares of the outputs and of the whole update that a tolerance by precision alone would have to allow.
FIXED = {"bfloat16": (0.1, 0.6), "float16": (0.02, 0.3)}


@pytest.fixture(autouse=True)
def own_process_state(monkeypatch):
    for name in ("argv", "path"):  # loading a plug-in changes them
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))


def first_step(seed=0, **given):
    task = Task("step", settings_of("step", **given), str(SUPPORT), seed=seed)
    subject = Subject(task)
    trainer = catalog.framework("pytorch").open(subject.job, "cpu", 1)
    return task, rank._first_step(trainer, [trainer.place(subject.batch(0))], Group(0, 1, None))[1]


def checked(task, found):
    outcome = Outcome()
    return attempt(lambda: reference.verify_equal_work(Subject(task), found, "cpu", outcome) or outcome)


@pytest.mark.parametrize("precision", FIXED)
@pytest.mark.parametrize(
    ("fault", "complaint"),
    [
        ("scaled output", "first outputs differ"),
        ("coarser", "first outputs differ"),
        ("scaled gradient", "first update of"),
        ("frozen layer", "first update of model.first.weight"),
    ],
)
def test_a_fault_within_a_fixed_tolerance_is_invalid(precision, fault, complaint):
    task, found = first_step(**FAULTY, model__fault=fault, precision=precision)
    exact = reference.Reference(Subject(task), "cpu").first_step()
    assert max(evidence.output_differences(found, exact).values()) < FIXED[precision][0]
    assert evidence.overall_update_difference(found, exact) < FIXED[precision][1]
    outcome = checked(task, found)
    assert outcome.status == "invalid" and complaint in outcome.reason and f"own error in {precision}" in outcome.reason


@pytest.mark.parametrize("precision", FIXED)
def test_small_honest_steps_are_not_refused_for_a_relu_that_tips(precision):
    small = {"model": "paradnn-fc", "model__nodes": 16, "model__inputs": 16, "model__outputs": 4, "batch_size": 4}
    outcomes = [checked(*first_step(seed, **small, precision=precision)) for seed in range(40)]
    assert [each.reason for each in outcomes if each.status != "ok"] == []


def test_a_loosened_check_passes_with_a_caveat():
    outcome = checked(*first_step(**FAULTY, model__fault="scaled output", precision="bfloat16", error_factor=30))
    assert (outcome.status, outcome.caveats) == (
        "ok",
        ["was allowed 30 times the reference's own error, not the usual 4"],
    )
    assert checked(*first_step(**FAULTY, precision="bfloat16")).caveats == []


def test_rehearsing_for_graphs_leaves_the_first_step_as_it_was(monkeypatch):
    """Spectral normalisation moves a buffer in each pass, and the outputs with it."""
    monkeypatch.setattr(_torch, "uses_graphs", lambda _: True)
    monkeypatch.setattr(torch, "compile", lambda model, mode: model)
    task = Task("step", settings_of("step", **SPECTRAL, framework="pytorch-compiled"), str(SUPPORT))
    subject = Subject(task)
    trainer = catalog.framework("pytorch-compiled").open(subject.job, "cpu", 1)
    passes = []
    subject.module.register_forward_hook(lambda *_: passes.append(1))
    _, found = rank._first_step(trainer, list(map(trainer.place, subject.batches(0))), Group(0, 1, None))
    assert len(passes) == 4 and checked(task, found).metrics == {"output_difference": 0, "update_difference": 0}


def test_a_check_that_zeros_would_pass_is_not_claimed():
    outcome = checked(*first_step(**FAULTY, precision="bfloat16", error_factor=1000))
    assert outcome.checks == ["parameters"] and set(outcome.unchecked) == {"output", "first update"}


@pytest.mark.parametrize("precision", FIXED)
def test_rounding_is_that_of_the_precision(precision):
    values = torch.randn(1000, generator=torch.Generator().manual_seed(0)) * torch.logspace(-9, 3, 1000)
    assert (values + Rounding(precision, 0).error(values)).equal(values.to(getattr(torch, precision)).float())


def test_tf32_has_the_bits_of_float16_and_the_range_of_float32():
    values = torch.randn(1000, generator=torch.Generator().manual_seed(0)).abs() + 1
    tiny = values * 2**-60
    assert (tiny + Rounding("tf32", 0).error(tiny)).equal(values.half().float() * 2**-60)
