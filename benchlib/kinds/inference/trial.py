"""One inference trial, inside its own process."""

import tempfile
from collections.abc import Callable
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import torch

from benchlib.components import registry
from benchlib.core.clock import time
from benchlib.core.contracts import Invalid, Unsupported
from benchlib.core.devices import rounding_of
from benchlib.core.settings import options_of
from benchlib.core.tasks import INAPPLICABLE, REACHED, Outcome, Task
from benchlib.kinds.inference import as_training, sequential, subject
from benchlib.kinds.inference.checks import check_against, check_new_inputs
from benchlib.kinds.inference.items import own_tensors
from benchlib.kinds.inference.kept import Kept
from benchlib.kinds.inference.subject import Answer
from benchlib.kinds.inference.texts import Texts
from benchlib.measure.cores import thread_count
from benchlib.measure.effective_settings import EffectiveSettings
from benchlib.measure.ranks import Group
from benchlib.measure.turns import turns_of
from benchlib.ml import catalog, origin
from benchlib.ml.catalog import builtin_model
from benchlib.ml.datasets.text import Passage
from benchlib.ml.frameworks._compile_modes import CALLS_UNTIL_REPLAY, check_mode, uses_graphs
from benchlib.ml.learning.classification import NoPairs
from benchlib.ml.learning.training import Training, for_trial, make_model, open_problem
from benchlib.ml.modalities import AGREEMENT, USUAL_AGREEMENT
from benchlib.ml.modalities.problem import SMOKE_ITEMS, Problem, shapes_of
from benchlib.ml.runtimes import Serving

_REFERENCE_ITEMS = 32
# In these precisions, any runtime's outputs may differ from eager float32 by this share of their length.
_ROUNDING = {"float16": 0.05, "bfloat16": 0.1}
_BILLED_ITEMS = 10_000
_NOTABLE_DIFFERENCE = 0.1


def measure(task: Task) -> Outcome:
    if task.smoke:
        shrunk = {"batch_size": min(task.settings["batch_size"], SMOKE_ITEMS), "min_seconds": 0}
        task = replace(task, settings=task.settings | shrunk)
    settings, outcome, group = task.settings, Outcome(), Group(0, 1, Path(tempfile.mkdtemp()))
    group.join(settings["target"])
    effective = EffectiveSettings(settings, in_inference_mode=True)
    # What is kept serves all rounds, so they have the same weights.
    kept, seed = Kept(task), settings["seed"] if task.kept else task.seed
    problem, model, verify_data = _trained_model(
        for_trial(replace(task, settings=as_training(settings), seed=seed)), group, kept, outcome
    )
    kept.follow(model)
    reference = _reference_answers(task, model, problem, group.device, kept)
    answer, warm, check_again = _ready(task, model, problem, group.device, kept, outcome)

    plain = settings["scenario"] == "sequential"
    min_seconds = settings["min_seconds"] if plain else 0
    calls = sequential.time_passes(answer, problem, settings["batch_size"], min_seconds, warm, turns_of(task, group))
    if plain:
        sequential.add_latencies(calls, outcome)
        sequential.add_tokens(problem, sequential.full_batches(len(problem), settings["batch_size"]), outcome)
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
    _add_quality(task, problem, calls, reference, outcome)
    verify_data()
    return outcome


def _open_problem(task: Task) -> Problem:
    try:
        if origin.modality(task.settings).quality_metrics != (AGREEMENT,):
            return open_problem(task)
    except NoPairs:
        if task.settings["training"]:
            raise
    dataset = origin.open_dataset(task)
    # A file that is sorted by length needs less padding, so the order stays.
    chosen = sorted(origin.chosen_indices(len(dataset), task)[: SMOKE_ITEMS if task.smoke else None])
    items = [dataset[index] for index in chosen]
    if isinstance(items[0], Passage):
        return Texts(task, items)
    rows = [item if isinstance(item, tuple | list) else [item] for item in items]
    if all(len(row) == len(rows[0]) <= 2 and all(isinstance(text, str) for text in row) for row in rows):
        return Texts(task, [Passage(f"item {index}", row) for index, row in zip(chosen, rows, strict=True)])
    return own_tensors(task, items)


def _trained_model(task: Task, group: Group, kept: Kept, outcome: Outcome) -> tuple[Problem, Any, Callable[[], None]]:
    """With the checks of the data, which come after the timing."""
    settings, problem = task.settings, _open_problem(task)
    model = make_model(task, problem)
    checks = [] if settings["training"] else [partial(problem.verify, None, outcome)]

    def train() -> Any:
        training = Training(task, problem, model, group)
        training.run(outcome)
        checks.append(partial(problem.verify, training.first_epoch, outcome))
        return model.state_dict()

    def verify_data() -> None:
        for check in checks:
            check()

    if settings["training"]:
        weights = kept.value("trained", train)
        model.load_state_dict(weights)
    if not isinstance(model, torch.nn.Module):
        return problem, model, verify_data
    builtin = builtin_model(settings)
    if builtin and not (settings["training"] or settings["weights"]):
        if not builtin.is_pretrained(options_of(settings, "model")):
            outcome.warnings.append("the weights are random, and so is the quality; add `weights` or `training`")
        elif any(getattr(module, "has_random_head", False) for module in model.modules()):
            outcome.warnings.append("the model came without a head, so the quality is random; add `training`")
    return problem, model.to(group.device).eval(), verify_data


def _is_reference(task: Task) -> bool:
    return [task.settings[name] for name in ("runtime", "precision", "memory_format")] == ["eager", "float32", None]


def _quality_metric(task: Task, problem: Problem) -> str:
    return str(task.settings["quality_metric"]) if problem.has_labels else AGREEMENT


def _reference_answers(task: Task, model: Any, problem: Problem, device: str, kept: Kept) -> list[Any] | None:
    """Those of eager float32 to all items, where the quality is the agreement with them and this trial runs another."""
    if _is_reference(task) or _quality_metric(task, problem) != AGREEMENT:
        return None
    answer, groups = subject.eager(model, device), sequential.full_batches(len(problem), task.settings["batch_size"])
    batches = (problem.predictions(indices, answer(problem.inputs(indices))) for indices in groups)
    return list(kept.value("answers", lambda: [one for batch in batches for one in batch][: len(problem)]))


def _ready(
    task: Task, model: Any, problem: Problem, device: str, kept: Kept, outcome: Outcome
) -> tuple[Answer, list[float], Callable[[], None]]:
    """The model in its runtime, checked and warm; the seconds of the warm-up's calls; and what repeats the checks."""
    settings, size, is_emulated = task.settings, task.settings["batch_size"], task.settings["model"] == "emulated"
    answer: Answer = (lambda inputs: time.sleep(model(len(inputs)))) if is_emulated else subject.eager(model, device)
    groups = sequential.full_batches(len(problem), size)
    is_reference, folder = _is_reference(task), kept.folder("runtime")
    is_converted = any(folder.iterdir())
    probes = [] if is_reference else groups[: -(-_REFERENCE_ITEMS // size)]
    # They stay alive, or later inputs could get their addresses, which a cache may go by.
    probed = list(map(problem.inputs, probes))
    reference = list(map(answer, probed))
    runtime = subject.runtime_of(task)
    started = time.perf_counter()
    if not is_reference:
        how = settings, outcome, thread_count(), folder
        serving = Serving(problem.inputs, len(problem), problem.are_sequences, *how)
        answer = subject.converted(model, runtime, serving, device)
    first_calls = CALLS_UNTIL_REPLAY if uses_graphs(settings) else 1
    for _ in range(first_calls):
        answer(first := problem.inputs(groups[0]))
    setup_seconds = time.perf_counter() - started

    def check_memory(seed: int) -> None:
        if not (is_emulated or task.is_vetted):
            alike = (batch for batch in map(problem.inputs, reversed(groups)) if shapes_of(batch) == shapes_of(first))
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
    is_plain = settings["scenario"] == "sequential"
    others = [] if is_plain else sequential.possible_batches(problem, size, is_exhaustive=uses_graphs(settings))
    # A GPU's libraries plan for each shape, as oneDNN and ONNX Runtime do for each length.
    minds_shapes = runtime.compiles or device != "cpu" or problem.are_sequences
    warm = sequential.warm_up(answer, problem, [*groups, *others], each_shape=first_calls if minds_shapes else 0)
    outcome.metrics["setup_seconds"] = setup_seconds + time.perf_counter() - started
    if is_converted:
        outcome.metrics["setup_seconds"] = task.earlier_metrics["setup_seconds"]
        outcome.measured_once.append("setup_seconds")
    if not task.is_vetted:
        check_outputs()
    return answer, warm, check_again


def _add_quality(
    task: Task, problem: Problem, calls: sequential.Calls, reference: list[Any] | None, outcome: Outcome
) -> None:
    name = _quality_metric(task, problem)
    target = task.settings["quality"] or (USUAL_AGREEMENT if name == AGREEMENT else None)
    if not target and outcome.metrics.get("output_difference", 0) > _NOTABLE_DIFFERENCE:
        fix = f"hold it to a `quality`, or to `quality_metric: {AGREEMENT}`"
        outcome.caveats.append(f"has outputs over {_NOTABLE_DIFFERENCE:.0%} off those of eager float32; {fix}")
    outcome.metrics["held_out_samples"] = len(problem)
    if calls.fault and target:
        raise Invalid(calls.fault)
    if calls.fault:
        emulated = task.settings["model"] == "emulated"
        outcome.unmeasured[name] = "an emulated model gives no answers" if emulated else calls.fault
        return
    scores = problem.scores(calls.predictions)
    if name == AGREEMENT:
        scores[name] = problem.agreement(calls.predictions, reference or calls.predictions)
    elif name not in scores:
        raise Unsupported(f"items of several tensors have no {name}; use accuracy")
    outcome.metrics |= scores
    if task.kept and task.is_vetted and task.settings["training"]:  # an interval would leave out the training's luck
        outcome.measured_once += scores
    outcome.checks.append("answers")
    if target:
        outcome.metrics[REACHED] = int(outcome.metrics[name] >= target)
    if target and not outcome.metrics[REACHED]:
        outcome.reason = f"missed the target of {target:g}: its {name} is {outcome.metrics[name]:.4g}"
