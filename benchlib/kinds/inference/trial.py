"""One inference trial, inside its own process."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import Any

import torch

from benchlib.components import registry
from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.core.devices import rounding_of
from benchlib.core.settings import options_of
from benchlib.core.tasks import INAPPLICABLE, REACHED, Outcome, Task
from benchlib.kinds.inference import as_training, sequential, subject
from benchlib.kinds.inference.checks import check_against, check_new_inputs
from benchlib.kinds.inference.subject import Answer
from benchlib.measure.cores import thread_count
from benchlib.measure.effective_settings import EffectiveSettings
from benchlib.measure.ranks import Group
from benchlib.measure.turns import turns_of
from benchlib.ml import catalog
from benchlib.ml.catalog import builtin_model
from benchlib.ml.frameworks._compile_modes import CALLS_UNTIL_REPLAY, check_mode, uses_graphs
from benchlib.ml.learning.training import Training, for_trial, make_model, open_problem
from benchlib.ml.loading.timing import Run
from benchlib.ml.modalities.problem import SMOKE_ITEMS, Problem
from benchlib.ml.runtimes import Serving

_REFERENCE_ITEMS = 32
# In these precisions, any runtime's outputs may differ from eager float32 by this share of their length.
_ROUNDING = {"float16": 0.05, "bfloat16": 0.1}
_BILLED_ITEMS = 10_000


def measure(task: Task) -> Outcome:
    if task.smoke:
        shrunk = {"batch_size": min(task.settings["batch_size"], SMOKE_ITEMS), "min_seconds": 0}
        task = replace(task, settings=task.settings | shrunk)
    settings, outcome, group = task.settings, Outcome(), Group(0, 1, Path(tempfile.mkdtemp()))
    group.join(settings["target"])
    effective = EffectiveSettings(settings, in_inference_mode=True)
    problem, model, first_epoch = _trained_model(
        for_trial(replace(task, settings=as_training(settings))), group, outcome
    )
    answer, warm, check_again = _ready(task, model, problem, group.device, outcome)

    plain = settings["scenario"] == "sequential"
    min_seconds = settings["min_seconds"] if plain else 0
    calls = sequential.time_passes(answer, problem, settings["batch_size"], min_seconds, warm, turns_of(task, group))
    if plain:
        sequential.add_latencies(calls, outcome)
    else:
        from benchlib.kinds.inference.scenarios import run_scenario

        run_scenario(task, answer, problem, calls, outcome)
    check_again()
    inputs = problem.inputs(sequential.full_batches(len(problem), settings["batch_size"])[0])
    is_compiled = settings["runtime"] in registry.builtin("runtimes") and catalog.runtime(settings["runtime"]).compiles
    check_mode(settings, is_compiled, lambda: answer(inputs), outcome)
    effective.look_inside(lambda: answer(inputs))
    effective.report(outcome, group)
    outcome.metrics["seconds_per_10k_items"] = _BILLED_ITEMS / outcome.metrics["samples_per_s"]
    _add_quality(task, problem, calls, outcome)
    problem.verify(first_epoch, outcome)
    return outcome


def _trained_model(task: Task, group: Group, outcome: Outcome) -> tuple[Problem, Any, Run | None]:
    settings, problem = task.settings, open_problem(task)
    model, training = make_model(task, problem), None
    if settings["training"]:
        training = Training(task, problem, model, group)
        training.run(outcome)
    if not isinstance(model, torch.nn.Module):
        return problem, model, None
    builtin = builtin_model(settings)
    if builtin and not (training or settings["weights"]):
        if not builtin.is_pretrained(options_of(settings, "model")):
            outcome.warnings.append("the weights are random, and so is the quality; add `weights` or `training`")
        elif any(getattr(module, "has_random_head", False) for module in model.modules()):
            outcome.warnings.append("the model came without a head, so the quality is random; add `training`")
    return problem, model.to(group.device).eval(), training.first_epoch if training else None


def _ready(
    task: Task, model: Any, problem: Problem, device: str, outcome: Outcome
) -> tuple[Answer, list[float], Callable[[], None]]:
    """The model in its runtime, checked and warm; the seconds of the warm-up's calls; and what repeats the checks."""
    settings, size, is_emulated = task.settings, task.settings["batch_size"], task.settings["model"] == "emulated"
    answer: Answer = (lambda inputs: time.sleep(model(len(inputs)))) if is_emulated else subject.eager(model, device)
    groups = sequential.full_batches(len(problem), size)
    is_reference = [settings[name] for name in ("runtime", "precision", "memory_format")] == ["eager", "float32", None]
    probes = [] if is_reference else groups[: -(-_REFERENCE_ITEMS // size)]
    # They stay alive, or later inputs could get their addresses, which a cache may go by.
    probed = list(map(problem.inputs, probes))
    reference = list(map(answer, probed))
    runtime = subject.runtime_of(task)
    started = time.perf_counter()
    if not is_reference:
        are_sequences = problem.purpose.output == "spans"
        serving = Serving(problem.inputs, len(problem), are_sequences, settings, outcome, thread_count())
        answer = subject.converted(model, runtime, serving, device)
    first_calls = CALLS_UNTIL_REPLAY if uses_graphs(settings) else 1
    for _ in range(first_calls):
        answer(first := problem.inputs(groups[0]))
    setup_seconds = time.perf_counter() - started

    def check_memory(seed: int) -> None:
        if not (is_emulated or task.is_vetted):
            alike = (batch for batch in map(problem.inputs, reversed(groups)) if batch.shape == first.shape)
            check_new_inputs(answer, problem, first, alike, outcome, seed)

    def check_outputs() -> None:
        if is_reference:
            outcome.unchecked["reference"] = INAPPLICABLE + "eager float32 is the reference"
        else:
            allowed = max(runtime.tolerance, _ROUNDING.get(rounding_of(settings), 0))
            check_against(reference, [answer(problem.inputs(indices)) for indices in probes], allowed, outcome)

    def check_again() -> None:
        """A runtime may change its ways once it has had many calls."""
        check_outputs()
        check_memory(seed=1)

    check_memory(seed=0)  # before the warm-up, which could fill a cache so that it takes nothing more
    started = time.perf_counter()
    # LoadGen's batches may be of any size up to the limit.
    shorter = [groups[0][:count] for count in range(1, size)] if settings["scenario"] != "sequential" else []
    minds_shapes = runtime.compiles or device != "cpu"  # a GPU's libraries plan for each shape
    warm = sequential.warm_up(answer, problem, [*groups, *shorter], each_shape=first_calls if minds_shapes else 0)
    outcome.metrics["setup_seconds"] = setup_seconds + time.perf_counter() - started
    if not task.is_vetted:
        check_outputs()
    return answer, warm, check_again


def _add_quality(task: Task, problem: Problem, calls: sequential.Calls, outcome: Outcome) -> None:
    name, target = task.settings["quality_metric"], task.settings["quality"]
    outcome.metrics["held_out_samples"] = len(problem)
    if calls.fault and target:
        raise Invalid(calls.fault)
    if calls.fault:
        emulated = task.settings["model"] == "emulated"
        outcome.unmeasured[name] = "an emulated model gives no answers" if emulated else calls.fault
        return
    outcome.metrics |= problem.scores(calls.predictions)
    outcome.checks.append("answers")
    if target:
        outcome.metrics[REACHED] = int(outcome.metrics[name] >= target)
    if target and not outcome.metrics[REACHED]:
        outcome.reason = f"missed the target of {target:g}: its {name} is {outcome.metrics[name]:.4g}"
