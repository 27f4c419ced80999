"""Steps of language models: their counts against the formula, and their settings against planted faults."""

import json
import shutil
import sys
from functools import partial

import numpy as np
import planted_language
import pytest
import torch
import transformers
from compute_trial import settings_of
from project import CHECKOUT, SUPPORT

from benchlib.core.contracts import Unsupported
from benchlib.core.tasks import Task
from benchlib.kinds.step import reference, trial
from benchlib.kinds.step.subject import Data, Subject
from benchlib.measure import cores, launch
from benchlib.measure.launch import attempt
from benchlib.measure.ranks import Group
from benchlib.ml import catalog
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.frameworks._torch import TorchTrainer

LAYERS, WIDTH, WORDS, LENGTH = 2, 32, 100, 12
SIZES = {"num_hidden_layers": LAYERS, "hidden_size": WIDTH, "num_attention_heads": 2, "vocab_size": WORDS}
GPT2 = {"model_type": "gpt2", **SIZES, "bos_token_id": 0, "eos_token_id": 0}
BERT = {"model_type": "bert", **SIZES, "intermediate_size": 64}
LLAMA = {"model_type": "llama", **SIZES, "intermediate_size": 64, "num_key_value_heads": 1}
MIXTRAL = LLAMA | {"model_type": "mixtral", "num_local_experts": 4, "num_experts_per_tok": 2}
ALL = {"attention": "sdpa", "activation_checkpointing": True, "micro_batches": 2}


def gpt2_macs(layers, width, words, length):
    """Of a sample's forward pass: the blocks' four matrices, the head, and the two products of attention."""
    return length * (layers * 12 * width**2 + width * words) + layers * 2 * length**2 * width


@pytest.fixture(autouse=True)
def in_this_process(monkeypatch):
    """A trial's real stages, without its forks and the measuring of the peak."""
    for name in ("argv", "path"):  # loading a plug-in changes them
        monkeypatch.setattr(sys, name, list(getattr(sys, name)))

    def run(_, __, work):
        return attempt(partial(work, Group(0, 1, None)))

    monkeypatch.setattr(launch.MemoryGuard, "run", run)
    monkeypatch.setattr(cores, "confine", lambda *_: 1)
    monkeypatch.setenv("OMP_NUM_THREADS", "1")
    monkeypatch.setattr(reference, "peak_tflops", lambda *_: 1)
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def task_of(model, **given):
    named = (
        {"model": f"planted_language.py:{model}"}
        if isinstance(model, str)
        else {"model": "huggingface", "model__config": model}
    )
    usual = {"sequence_length": LENGTH, "batch_size": 4, "min_seconds": 0, "steps": 1}
    return Task("step", settings_of("step", **named | usual | given), str(SUPPORT))


def measured(model, **given):
    return trial.measure(task_of(model, **given))


@pytest.mark.parametrize("methods", [{}, pytest.param({"attention": "eager"}, marks=pytest.mark.slow), ALL])
def test_the_count_of_operations_is_the_formulas_whatever_the_method(methods):
    metrics = measured(GPT2, **methods).metrics
    assert metrics["macs"] == gpt2_macs(LAYERS, WIDTH, WORDS, LENGTH)
    assert metrics["tflops"] * 1e12 * metrics["seconds_per_batch"] == pytest.approx(4 * 6 * metrics["macs"])
    assert metrics["tokens_per_s"] == pytest.approx(4 * LENGTH / metrics["seconds_per_batch"])


def test_a_mixture_counts_the_experts_that_each_token_meets():
    dense, mixed = (measured(each).metrics["macs"] for each in (LLAMA, MIXTRAL))
    assert mixed - dense == LAYERS * LENGTH * (3 * WIDTH * 64 + WIDTH * 4)  # a second expert, and the router


def test_a_models_own_recomputation_is_noted_and_not_counted():
    plain, again = measured("Bigram"), measured("Bigram", model__fault="recomputes")
    assert (
        len({round(each.metrics["tflops"] * 1e12 * each.metrics["seconds_per_batch"]) for each in (plain, again)}) == 1
    )
    assert not plain.caveats and "computes activations again" in again.caveats[0]


@pytest.mark.parametrize(
    ("config", "precision"),
    [
        (BERT, "float32"),
        (LLAMA, "bfloat16"),
        *(pytest.param(*each, marks=pytest.mark.slow) for each in [(GPT2, "float32"), (LLAMA, "float32")]),
        *(pytest.param(each, "bfloat16", marks=pytest.mark.slow) for each in (GPT2, BERT)),
    ],
    ids=lambda each: each if isinstance(each, str) else each["model_type"],
)
def test_all_methods_together_are_in_force_and_do_equal_work(config, precision):
    outcome = measured(config, **ALL, precision=precision, optimizer="adamw")
    wanted = {"attention", "activation checkpointing", "micro-batches", "output", "first gradient", "inputs"}
    assert wanted <= set(outcome.checks), outcome.reason
    has_dropout = config is not LLAMA
    assert list(outcome.unchecked) == ["dropout"] * has_dropout
    assert not any("another gradient" in each for each in outcome.caveats)
    assert any("without a fused kernel" in each for each in outcome.caveats) == has_dropout


@pytest.mark.slow
def test_checkpointing_and_micro_batches_keep_fewer_activations():
    whole, halves, checkpointed = (
        measured(LLAMA, **each).metrics["activation_bytes"]
        for each in ({}, {"micro_batches": 2}, {"activation_checkpointing": True})
    )
    assert halves == pytest.approx(whole / 2, rel=0.02) and checkpointed < whole / 2


@pytest.mark.parametrize("config", [GPT2, BERT], ids=lambda config: config["model_type"])
def test_micro_batches_give_the_gradient_of_transformers_own_loss_on_the_whole_batch(config):
    subject = Subject(task_of(config, micro_batches=4), is_compared=True)
    tokens, labels = map(torch.tensor, subject.batch(0))
    assert (labels != -100).sum(1).tolist() == [2 if config is BERT else LENGTH] * 4
    model = subject.module.model
    assert type(model).__name__ in ("GPT2LMHeadModel", "BertForMaskedLM")
    expected = torch.autograd.grad(model(input_ids=tokens, labels=labels).loss, list(model.parameters()))
    trainer = TorchTrainer(subject.job, "cpu", False)
    trainer.step(trainer.place(subject.batch(0)))
    torch.testing.assert_close([each.grad for each in model.parameters()], list(expected))


@pytest.mark.parametrize("optimizer", ["sgd", "adamw"])
def test_accumulation_that_does_not_scale_the_loss_is_invalid(monkeypatch, optimizer):
    honest = TorchTrainer._differentiate
    monkeypatch.setattr(TorchTrainer, "_differentiate", lambda self, parts, _: honest(self, parts, 1))
    outcome = measured(GPT2, micro_batches=2, optimizer=optimizer)
    assert outcome.status == "invalid" and "first update of" in outcome.reason


@pytest.mark.parametrize("taken", [pytest.param([0, 1, 2], marks=pytest.mark.slow), [0, 1, 2, 2]])
@pytest.mark.parametrize(("model", "more"), [(GPT2, {}), ("Bigram", {"model__fault": "noisy"})], ids=["gpt2", "random"])
def test_accumulation_that_skips_a_micro_batch_is_invalid(monkeypatch, model, more, taken):
    honest = TorchTrainer.step
    monkeypatch.setattr(TorchTrainer, "step", lambda self, batch: honest(self, [batch[each] for each in taken]))
    outcome = measured(model, micro_batches=4, **more)
    assert (outcome.status, outcome.reason) == ("invalid", "a step took the gradients of 3 of its 4 micro-batches")


def test_a_wrong_fused_attention_is_invalid_in_spite_of_dropout(monkeypatch):
    honest = torch.nn.functional.scaled_dot_product_attention

    def sees_the_future(*parts, **options):
        return honest(*parts, **options | {"is_causal": False, "attn_mask": None})

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", sees_the_future)
    outcome = measured(GPT2)
    assert outcome.status == "invalid" and "first outputs differ" in outcome.reason


@pytest.mark.parametrize(
    ("model", "given", "status", "reason"),
    [
        ("Deaf", {"attention": "sdpa"}, "invalid", "ignores `attention: sdpa`: it ran eager"),
        ("Deaf", {"activation_checkpointing": True}, "invalid", "ignores `activation_checkpointing`"),
        ("Bigram", {"model__fault": "blind", "model__dropout": 0.5}, "invalid", "the loss ignores the inputs"),
        ("Bigram", {"attention": "sdpa"}, "unsupported", "no method `set_attn_implementation`"),
        ("Bigram", {"activation_checkpointing": True}, "unsupported", "no method `activation_checkpointing_enable`"),
        ("Bigram", {"model__fault": "no loss"}, "error", "gave no loss for a batch of input_ids, labels"),
        ("TakesOtherNames", {}, "error", "takes (words, answers); let it take input_ids, labels"),
        (GPT2 | {"n_layers": 2}, {}, "error", "no `n_layers`; did you mean n_layer?"),
        ({"model_type": "lama"}, {}, "error", "did you mean llama?"),
        (GPT2 | {"n_layer": 1}, {}, "error", "`num_hidden_layers` and `n_layer` are the same setting"),
        (LLAMA | {"num_attention_heads": 3}, {}, "error", "refuses the config: The hidden size (32) is not"),
        (BERT | {"model_type": "roberta", "max_position_embeddings": 13}, {}, "unsupported", "has 11 positions"),
        (GPT2, {"sequence_length": 1025}, "unsupported", "has 1024 positions"),
        ({"model_type": "t5"}, {}, "unsupported", "has an encoder and a decoder"),
        ({"model_type": "vit"}, {}, "unsupported", "no causal or masked language model"),
        ({"model_type": "openai-gpt"}, {"attention": "sdpa"}, "unsupported", "no `attention: sdpa` for openai-gpt"),
    ],
)
def test_a_model_that_cannot_be_timed_as_asked_says_why(model, given, status, reason):
    outcome = measured(model, **given)
    assert outcome.status == status and reason in outcome.reason, outcome.reason


@pytest.mark.parametrize(
    ("model", "given"),
    [
        ("Bigram", {"model__fault": "zero head"}),
        ("Bigram", {"model__dropout": 0.5}),
        ("TakesADict", {}),
        ("TakesOtherNames", {"step": "planted_language.py:loss"}),
    ],
)
def test_an_own_model_takes_dicts_and_returns_its_loss(model, given):
    outcome = measured(model, micro_batches=2, **given)
    assert {"inputs", "first update"} <= set(outcome.checks), outcome.reason
    assert outcome.metrics["macs"] == LENGTH * 16 * (16 + 50)


@pytest.fixture
def on_padded_lines(monkeypatch):
    """The dataset's batches, without its conversion."""
    items = planted_language.padded()

    def batch(indices):
        return [np.stack([items[each % len(items)][key] for each in indices]) for key in items[0]]

    monkeypatch.setattr("benchlib.kinds.step.subject.open_data", lambda *_: Data(batch, list(items[0])))
    return partial(measured, dataset="planted_language.py:padded", sequence_length=6)


@pytest.mark.parametrize("parts", [1, 2])
def test_padding_and_what_a_model_skips_are_not_counted(on_padded_lines, parts):
    outcome = on_padded_lines("SkipsPadding", micro_batches=parts)
    assert outcome.metrics["macs"] == 18 / 8 * 16 * (16 + 50)
    assert outcome.metrics["padding_share"] == 30 / 48
    assert outcome.metrics["tokens_per_s"] == pytest.approx(18 / 8 * outcome.metrics["samples_per_s"])
    assert any("adds up to another gradient" in each for each in outcome.caveats) == (parts > 1)


def test_a_token_beyond_the_vocabulary_is_named(on_padded_lines):
    assert "and the model's vocabulary only 8;" in on_padded_lines(LLAMA | {"vocab_size": 8}).reason


def test_own_weights_in_a_half_precision_are_noted_and_set_against_its_peak(monkeypatch):
    monkeypatch.setattr(reference, "peak_tflops", lambda precision, _: {"float32": 1, "bfloat16": 16}[precision])
    outcome = measured("in_bfloat16")
    assert outcome.caveats == ["ran with its own weights in bfloat16, whatever `precision` says"]
    assert outcome.metrics["peak_tflops"] == 16


def test_fsdp_on_one_rank_says_that_it_shards_nothing():
    assert measured("Bigram", parallel="fsdp").caveats == ["was not sharded, since it has one rank; raise `ranks`"]


def test_a_saved_model_keeps_its_weights_unless_the_spec_has_a_config(tmp_path):
    saved = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(**GPT2))
    saved.save_pretrained(tmp_path)
    loaded, changed = (
        Subject(task_of(each, model__repository=str(tmp_path))).module.model for each in (None, {"n_layer": 1})
    )
    assert loaded.lm_head.weight.equal(saved.lm_head.weight) and len(changed.transformer.h) == 1
    assert not changed.lm_head.weight.equal(saved.lm_head.weight)
    assert "did you mean n_layer?" in measured({"n_layers": 1}, model__repository=str(tmp_path)).reason
    with pytest.raises(Unsupported, match=r"is a language model, and takes no images.*`sequence_length`"):
        catalog.model("huggingface").build({"repository": str(tmp_path), "revision": "main"}, Purpose(10, 32))


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_config_may_be_a_file(tmp_path, encoding):
    (file := tmp_path / "config.json").write_text(
        json.dumps(GPT2 | {"leftover": 1}, indent=1), encoding, newline="\r\n"
    )
    assert Subject(task_of(None, model__config=str(file))).module.model.config.n_embd == WIDTH


HUB = "model: {name: huggingface, repository: gpt2}\nsequence_length: 8\n"
CHANGED = "model: {name: huggingface, repository: gpt2, config: {%s}}\nsequence_length: 8"


@pytest.mark.parametrize(
    ("spec", "complaint"),
    [
        ("model: huggingface", "`model.repository` is missing"),
        ("model: {name: huggingface, config: {model_type: gpt2}}", "add `sequence_length`"),
        ("model: {name: huggingface, config: {n_layer: 2}}\nsequence_length: 8", "has no `model_type`"),
        ("model: {name: huggingface, config: absent.json}\nsequence_length: 8", "there is no file"),
        ("model: {name: huggingface, config: spec.yaml}\nsequence_length: 8", "is not JSON: Expecting value: line 1"),
        (CHANGED % "attn_implementation: eager", "write `attention` beside `model`"),
        (CHANGED % "dtype: bfloat16", "write `precision` beside `model`"),
        (CHANGED % "use_cache: true", "a step fills no cache"),
        ("model: lstm\nsequence_length: 8", "lstm has no `sequence_length`"),
        (HUB + "micro_batches: 3", "8 samples make no 3 equal parts"),
        (HUB + "gradient_accumulation_steps: 2", "did you mean micro_batches?"),
        (HUB + "mode: forward\ngradient_checkpointing: true", "keeps no activations"),
        (HUB + "dataset: ptb", "takes random tokens"),
        (HUB + "image_size: 8", "keep one"),
    ],
)
def test_check_refuses(project, spec, complaint):
    project.write("spec.yaml", f"kind: step\n{spec}\n")
    assert complaint in project.quick("check", "spec.yaml", status=2)


@pytest.mark.parametrize(
    ("ranks", "raggedness"), [(1, [False]), pytest.param(2, [False, True], marks=pytest.mark.slow)]
)
def test_a_config_and_a_dataset_of_dicts_through_the_command_line(project, ranks, raggedness):
    shutil.copy(CHECKOUT / "tests/support/planted_language.py", project.folder)
    spec = f"""
        kind: step
        model: {{name: huggingface, config: {json.dumps(LLAMA | {"rms_norm_eps": 1e-5})}}}
        sequence_length: 6
        dataset: planted_language.py:lines
        matrix: {{dataset.ragged: {json.dumps(raggedness)}}}
        ranks: {ranks}
        micro_batches: 2
        activation_checkpointing: true
        threads: 1
        min_seconds: 0
        repeats: 1
    """
    project.write("spec.yaml", spec)
    assert "tokens/s" in project.run_warm()
    good, *ragged = sorted(project.records().values(), key=lambda record: record["status"])
    assert {"micro-batches", "activation checkpointing", "first update", "inputs"} <= set(good["checks"])
    metrics = good["metrics"]
    assert metrics["tokens_per_s"] == pytest.approx(ranks * 8 * 6 / metrics["seconds_per_batch"])
    assert metrics["utilisation"] == pytest.approx(metrics["tflops"] / metrics["peak_tflops"])
    assert [each["status"] for each in ragged] == ["unsupported"] * (len(raggedness) - 1)
    assert all("[6] and [7]; pad or cut" in each["reason"] for each in ragged)


@pytest.mark.slow
def test_the_methods_hold_under_the_compiler():
    whole, less = (
        measured(LLAMA, framework="pytorch-compiled", attention="sdpa", micro_batches=2, activation_checkpointing=each)
        for each in (False, True)
    )
    assert {"attention", "activation checkpointing", "micro-batches", "first update"} <= set(less.checks), less.reason
    assert less.metrics["activation_bytes"] < whole.metrics["activation_bytes"] / 2 and not less.caveats


@pytest.mark.slow
def test_distilgpt2_runs_eager_and_compiled_and_its_count_is_the_formulas(project):
    spec = """
        kind: step
        model: {name: huggingface, repository: distilbert/distilgpt2}
        sequence_length: 32
        batch_size: 2
        min_seconds: 0
        steps: 1
        repeats: 1
        matrix: {framework: [pytorch, pytorch-compiled]}
    """
    project.write("spec.yaml", spec)
    project.run_warm()
    records = project.records().values()
    assert len(records) == 2
    for record in records:
        metrics = record["metrics"]
        assert {"output", "first update", "inputs"} <= set(record["checks"])
        assert (metrics["parameters"], metrics["macs"]) == (81_912_576, gpt2_macs(6, 768, 50_257, 32))
        assert metrics["tflops"] * 1e12 * metrics["seconds_per_batch"] == pytest.approx(2 * 6 * metrics["macs"])


def test_a_vetted_step_copies_what_its_reference_gave_and_still_checks_what_is_timed(monkeypatch):
    task = task_of(GPT2, profile=True, **ALL)
    first = trial.measure(task)
    monkeypatch.setattr(trial, "_checked", lambda *_: pytest.fail("the reference ran again"))
    task.earlier_metrics, task.seed = first.metrics, 1
    later = trial.measure(task)
    assert later.status == "ok" and {"loss", "weights", "attention", "micro-batches"} <= set(later.checks)
    assert later.metrics.keys() == first.metrics.keys() and not later.unchecked
    assert "profile" in first.series and "profile" not in later.series
    macs = gpt2_macs(LAYERS, WIDTH, WORDS, LENGTH)
    assert later.metrics["tflops"] == pytest.approx(6 * macs * later.metrics["samples_per_s"] / 1e12)
    assert set(later.measured_once) == {"macs", "peak_tflops", "utilisation", "output_difference", "update_difference"}

    monkeypatch.setattr(torch.optim.SGD, "step", lambda *_: None)
    assert trial.measure(task).status == "invalid"
