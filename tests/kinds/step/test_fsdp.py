"""`parallel: fsdp`, on two ranks over gloo."""

import pytest
from compute_trial import measure

SMALL = {"ranks": 2, "parallel": "fsdp", "batch_size": 4, "min_seconds": 0}
PLANTED = SMALL | {"sequence_length": 8}


def test_sharded_ranks_hold_half_and_do_the_references_work():
    outcome = measure("step", model="planted_language.py:Bigram", optimizer="adamw", micro_batches=2, **PLANTED)
    assert {"shards", "output", "first gradient", "weights"} <= set(outcome.checks), outcome.reason
    metrics = outcome.metrics
    assert metrics["weights_bytes"] == metrics["gradient_bytes"] == 4 * metrics["parameters"] / 2
    assert metrics["optimizer_bytes"] == 2 * metrics["weights_bytes"] + 5 * 4  # and a count of steps for each array


@pytest.mark.slow
@pytest.mark.parametrize(("model", "complaint"), [("unsharded", "were not sharded"), ("summed", "first update of")])
def test_a_fault_in_the_sharding_is_invalid(model, complaint):
    outcome = measure("step", model=f"planted_language.py:{model}", **PLANTED)
    assert outcome.status == "invalid" and complaint in outcome.reason, outcome.reason


@pytest.mark.slow
@pytest.mark.parametrize(("model", "why"), [("with_a_scalar", "the weight `temperature`"), ("in_place", "in place")])
def test_a_model_that_fsdp_cannot_shard_says_why(model, why):
    outcome = measure("step", model=f"planted_language.py:{model}", **PLANTED)
    assert outcome.status == "unsupported" and why in outcome.reason, outcome.reason


GPT2 = {"model_type": "gpt2", "n_layer": 2, "n_embd": 32, "n_head": 2, "vocab_size": 101}
LANGUAGE = {"model": "huggingface", "model__config": GPT2, "sequence_length": 8, "activation_checkpointing": True}


@pytest.mark.slow
@pytest.mark.parametrize(
    "given",
    [
        {"model": "alexnet-r", "precision": "float16", "profile": True},
        LANGUAGE,
        LANGUAGE | {"framework": "pytorch-compiled"},
    ],
    ids=["alexnet", "gpt2", "compiled"],
)
def test_real_models_are_sharded(given):
    outcome = measure("step", **SMALL, **given)
    assert {"shards", "output", "first update", "weights"} <= set(outcome.checks), outcome.reason
