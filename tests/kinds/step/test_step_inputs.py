"""Token files, fused optimizers, and grey images for a model that wants one channel."""

import numpy as np
import pytest
import torch
from compute_trial import settings_of
from planted_text import GreyDense, grey_convolution
from project import SUPPORT

from benchlib.core.contracts import Unsupported
from benchlib.core.tasks import Task
from benchlib.ml.compute.optimizing import make_optimizer
from benchlib.ml.models._channels import grey, wants_grey

LANGUAGE = """
import torch


class Counting(torch.nn.Embedding):
    def __init__(self):
        super().__init__(100, 100)

    def forward(self, input_ids, labels):
        assert ((input_ids.diff() == 1) | (input_ids[:, 1:] == 0)).all()
        logits = super().forward(input_ids)
        return torch.nn.functional.cross_entropy(logits[:, :-1].flatten(0, 1), labels[:, 1:].flatten())
"""
STEP = "kind: step\nmin_seconds: 0\nrepeats: 1\nthreads: 1\nbatch_size: 4\n"
TOKENS = "dataset: {name: tokens, path: train.npy}\n"


def test_a_step_takes_its_tokens_from_a_file_and_a_fused_optimizer_is_held_to_the_plain_one(project):
    np.save(project.folder / "train.npy", np.arange(1, 57, dtype="uint16"))
    project.write("language.py", LANGUAGE)
    more = "model: language.py:Counting\nsequence_length: 16\noptimizer: {name: sgd, fused: true}"
    project.write("spec.yaml", STEP + TOKENS + more)
    project.run_warm()
    (row,) = project.table("trials")
    assert float(row["padding_share"]) == 8 / 64 and float(row["update_difference"]) < 1e-3
    assert float(row["tokens_per_s"]) == pytest.approx(14 * float(row["samples_per_s"]))


@pytest.mark.slow
@pytest.mark.parametrize(("words", "status"), [(64, "ok"), (32, "error")])
def test_a_masked_model_takes_a_token_file_that_fits_its_vocabulary(project, words, status):
    np.save(project.folder / "train.npy", np.arange(1, 57, dtype="uint16"))
    sizes = f"vocab_size: {words}, hidden_size: 8, intermediate_size: 8, num_hidden_layers: 1, num_attention_heads: 1"
    model = f"model: {{name: huggingface, config: {{model_type: bert, {sizes}}}}}\ndataset.sequence_length: 16"
    project.write("spec.yaml", STEP + TOKENS + model)
    output = project.run_warm(status=int(status != "ok"))
    assert project.table("trials")[0]["status"] == status and ("the token 56" in output) == (status != "ok")


@pytest.mark.parametrize(
    ("more", "complaint"),
    [("", "add its `sequence_length`"), ("sequence_length: 8\ndataset.sequence_length: 4", "keep one")],
)
def test_token_files_need_one_length(project, more, complaint):
    np.save(project.folder / "train.npy", np.arange(64))
    project.write("language.py", LANGUAGE)
    project.write("spec.yaml", f"{STEP}{TOKENS}model: language.py:Counting\n{more}")
    assert complaint in project.quick("check", "spec.yaml", status=2)


def test_fused_reaches_torch_and_false_leaves_it_its_choice():
    def made(name, fused):
        settings = settings_of("step", model="fcn-s", optimizer=name, optimizer__fused=fused)
        return make_optimizer(Task("step", settings, "."), torch.nn.Linear(2, 2))

    for name in ("sgd", "adam", "adamw"):
        assert [made(name, fused).defaults["fused"] for fused in (True, False)] == [True, None]
    with pytest.raises(Unsupported, match="no fused RMSprop"):
        made("rmsprop", True)


def test_only_a_model_that_cannot_take_colour_wants_grey():
    class Converting(GreyDense):
        def forward(self, images):
            return super().forward(images.mean(1))

    models = [grey_convolution(), GreyDense(), Converting(), torch.nn.Conv2d(3, 1, 1)]
    assert [wants_grey(model, 8, 8) for model in models] == [True, True, False, False]
    assert all(model.training for model in models)
    shades = torch.arange(256, dtype=torch.uint8).view(1, 1, 16, 16)
    assert grey(shades.expand(-1, 3, -1, -1)).equal(shades)


@pytest.mark.parametrize(
    "spec",
    [
        STEP,
        pytest.param(
            "kind: inference\ntraining: {epochs: 3}\nquality: 0.6\nmin_seconds: 0\nrepeats: 1\nthreads: 1\n",
            marks=pytest.mark.slow,
        ),
        pytest.param("kind: loader\nrepeats: 1\n", marks=pytest.mark.slow),
    ],
    ids=["step", "inference", "loader"],
)
def test_a_model_of_one_channel_gets_grey_images(project, spec):
    dataset = "dataset: {name: digits, limit: 512}"
    project.write("spec.yaml", f"{spec}source: {SUPPORT}\n{dataset}\nmodel: planted_text.py:grey_convolution")
    project.run_warm()
    (row,) = project.table("trials")
    assert row["status"] == "ok" and row.get("reached_target", "1") == "1"
