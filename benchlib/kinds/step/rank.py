"""Timing a step, on each of its ranks."""

import importlib
import math
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import cycle
from typing import Any

import numpy as np

from benchlib import devices
from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.core.tasks import TIMED, Outcome, Task
from benchlib.kinds.step import DROPOUT, metrics
from benchlib.kinds.step.evidence import Evidence, Weights
from benchlib.kinds.step.subject import Subject
from benchlib.measure.cores import thread_count
from benchlib.measure.effective_settings import EffectiveSettings
from benchlib.measure.launch import MemoryGuard, forget_peak
from benchlib.measure.ranks import Group
from benchlib.measure.timing import time_calls
from benchlib.measure.turns import turns_of
from benchlib.ml import catalog
from benchlib.ml.compute.optimizing import verify_change
from benchlib.ml.contracts.compute import Profile, Trainer
from benchlib.ml.frameworks._compile_modes import check_mode
from benchlib.ml.frameworks.pytorch import is_sharded

_MEMORY_PARTS = ("weights", "gradient", "optimizer", "activation")
_MOST_PROFILED_STEPS, _PROFILED_SECONDS = 5, 0.5


def time_steps(subject: Subject, guard: MemoryGuard, group: Group) -> tuple[Outcome, Evidence]:
    settings, smoke, outcome = subject.task.settings, subject.task.smoke, Outcome()
    framework = catalog.framework(settings["framework"])
    if framework.is_torch:
        group.join(settings["target"])
    effective = EffectiveSettings(settings, in_inference_mode=not subject.job.trains, is_torch=framework.is_torch)
    trainer = framework.open(subject.job, group.device if framework.is_torch else settings["target"], thread_count())
    batches = list(map(trainer.place, subject.batches(group.rank)))
    with (
        _held_afterwards(trainer) if subject.is_held else nullcontext(),
        _noting_chance(subject, group.device, outcome) if framework.is_torch else nullcontext(),
    ):
        first_seconds, evidence = _first_step(trainer, batches, group, subject.compares_gradients)

    forget_peak()
    effective.look()
    if settings["target"] != "cpu":
        trainer.forget_device_peak()
    coming = cycle([*batches[1:], batches[0]])
    min_seconds, min_calls = (0, 1) if smoke else (settings["min_seconds"], settings["steps"])
    turns = turns_of(subject.task, group)
    timing = time_calls(lambda: trainer.step(next(coming)), trainer.wait, group, min_seconds, min_calls, turns=turns)
    samples = subject.batch_size * group.size
    outcome.metrics = {"seconds_per_batch": timing.seconds, "samples_per_s": samples / timing.seconds}
    memory = {"peak_memory_bytes": guard.peak_bytes(group)}
    memory |= {} if settings["target"] == "cpu" else {"peak_device_bytes": trainer.peak_device_bytes()}
    guard.lift()
    metrics.add_tokens(subject, group, outcome)
    _verify_loss(trainer, evidence, subject.is_held, outcome)
    if is_sharded(settings):
        _verify_shards(trainer, sum(evidence.before.sizes), group, outcome)
    outcome.caveats += [*timing.caveats, *trainer.caveats]
    if settings["parallel"] == "fsdp" and not is_sharded(settings):
        outcome.caveats.append("was not sharded, since it has one rank; raise `ranks`")

    metrics.add_phases(subject, trainer, batches[0], timing, group, outcome)
    outcome.metrics |= {"first_step_seconds": first_seconds, "warmup_seconds": timing.warmup_seconds}
    if framework.compiles and first_seconds > timing.seconds:
        outcome.metrics["compile_seconds"] = first_seconds - timing.seconds
    else:
        why = "the first step took no longer than the others" if framework.compiles else "nothing is compiled"
        outcome.unmeasured["compile_seconds"] = why
    outcome.metrics |= {"steps": timing.calls, "cpu_cores": timing.cpu_cores, "parameters": sum(evidence.before.sizes)}
    outcome.metrics |= memory | {f"{part}_bytes": size for part, size in trainer.memory(batches[0]).items()}
    absent = (name for part in _MEMORY_PARTS if (name := f"{part}_bytes") not in outcome.metrics)
    outcome.unmeasured |= dict.fromkeys(absent, "a forward pass keeps none")
    outcome.observed["a global batch of"] = samples
    outcome.series |= {
        "seconds_per_batch": timing.series,
        TIMED: [timing.span],
        "first_loss": evidence.loss,
        "arrays": len(evidence.before.sizes),
    }
    # Shares of a step have no intervals. The prediction for more ranks has one, and takes a trace from each trial.
    if settings["profile"] and (group.size > 1 or not subject.task.is_vetted):
        steps = min(math.ceil(_PROFILED_SECONDS / timing.seconds), _MOST_PROFILED_STEPS)
        group.wait()
        # On a GPU the others' profiles would hold the times of launches.
        is_readable = framework.is_torch or settings["target"] == "cpu"
        metrics.add_profile(group.gather(trainer.profile(batches[0], steps) if is_readable else Profile()), outcome)

    _verify_afterwards(subject, trainer, batches[0], evidence.after, effective, group, outcome)
    return outcome, evidence


def _verify_afterwards(
    subject: Subject,
    trainer: Trainer,
    batch: Any,
    start: Weights,
    effective: EffectiveSettings,
    group: Group,
    outcome: Outcome,
) -> None:
    """Further steps show that the settings were in force, and that the weights move on from `start`."""
    settings, step = subject.task.settings, partial(trainer.step, batch)
    framework = catalog.framework(settings["framework"])
    if not subject.task.smoke:  # which compiles in no mode
        check_mode(settings, framework.is_torch and framework.compiles, step, outcome)

    if subject.is_watched:
        from benchlib.kinds.step.checks import verify_in_force

        verify_in_force(subject.module, trainer.step, batch, settings, framework.compiles, outcome)

    # Last of all, because it moves weights that were held.
    if subject.is_held:
        start = Weights.of(trainer.weights())
        trainer.set_learning_rate(settings["learning_rate"])
    if framework.is_torch and subject.has_own_code:
        effective.look_inside(step)
    elif subject.is_held:
        step()
    effective.report(outcome, group)
    if subject.job.trains:
        _verify_weights(trainer, start, group, outcome)


@contextmanager
def _held_afterwards(trainer: Trainer) -> Iterator[None]:
    """Put the weights back after the steps inside, and set the learning rate to 0. One step can be too many.

    Trained on a few batches of noise, a model overflows, or its gradients sink to denormal numbers and zeros. That
    changes the time of a step, and the sooner the faster the machine is.
    """
    with tempfile.TemporaryFile() as file:  # a copy in memory would count towards the trial's limit
        count = 0
        for array in trainer.weights():
            np.save(file, array)
            count += 1
        yield
        file.seek(0)
        trainer.set_weights(np.load(file) for _ in range(count))
    trainer.set_learning_rate(0)


@contextmanager
def _noting_chance(subject: Subject, device: str, outcome: Outcome) -> Iterator[None]:
    from benchlib.components._generators import torch_state
    from benchlib.kinds.step import torch_model

    before = torch_state(device)
    yield
    is_random = torch_state(device) != before or (subject.job.trains and torch_model.has_dropout(subject.module))
    if is_random and not subject.is_its_own_reference:
        outcome.unchecked[DROPOUT] = "it is timed, but the step that is held to the reference draws no random numbers"


def step_without_dropout(task: Task, group: Group) -> Evidence:
    """The first step once more, of a model that differs in nothing else from the timed one."""
    from benchlib.kinds.step import torch_model

    subject, settings = Subject(task, is_compared=True), task.settings
    group.join(settings["target"])
    devices.of(settings["target"]).set_arithmetic(settings)
    framework = catalog.framework(settings["framework"])
    if framework.compiles:  # or it would bring a generator of its own
        importlib.import_module("torch._inductor.config").fallback_random = True  # type: ignore[attr-defined]
    trainer = framework.open(subject.job, group.device, thread_count())
    batches = list(map(trainer.place, subject.batches(group.rank)))
    with torch_model.fixed_draws(group.device):
        return _first_step(trainer, batches, group, subject.compares_gradients)[1]


def _first_step(trainer: Any, batches: list[Any], group: Group, with_gradients: bool = False) -> tuple[float, Evidence]:
    """It runs the very program that is then timed, so what is checked is what is measured."""
    before, gradients, pause = Weights.of(trainer.weights()), None, 0.0

    def keep_gradients() -> None:
        nonlocal gradients, pause
        trainer.wait()
        paused = time.perf_counter()
        gradients, trainer.before_update = Weights.of(trainer.gradients()), None
        pause = time.perf_counter() - paused

    if with_gradients:
        trainer.before_update = keep_gradients
    trainer.wait()
    started = time.perf_counter()
    trainer.rehearse(batches[-1])
    trainer.step(batches[0])
    trainer.wait()
    seconds = max(group.gather(time.perf_counter() - started - pause))
    loss, outputs = trainer.result()
    return seconds, Evidence(before, loss, outputs, Weights.of(trainer.weights()), gradients)


def _verify_loss(trainer: Trainer, first: Evidence, is_held: bool, outcome: Outcome) -> None:
    if not math.isfinite(first.loss):
        raise Invalid(f"the first loss is {first.loss}")
    if not math.isfinite(last := trainer.result()[0]):
        remedy = ", though the weights were held still" if is_held else "; lower `learning_rate`"
        raise Invalid(f"the loss went from {first.loss:.3g} to {last}{remedy}")
    outcome.checks.append("loss")


def _verify_shards(trainer: Any, parameters: int, group: Group, outcome: Outcome) -> None:
    if (held := sum(group.gather(trainer.own_weights()))) != parameters:
        raise Invalid(f"the ranks together hold {held:,} weights, so the model's {parameters:,} were not sharded")
    outcome.checks.append("shards")


def _verify_weights(trainer: Trainer, start: Weights, group: Group, outcome: Outcome) -> None:
    ranks = group.gather(Weights.of(trainer.weights()))
    if ranks[0].have_nan:
        raise Invalid("the model's weights turned NaN, though its loss is finite; look at its gradients")
    verify_change(start, ranks, "the steps after the first did not change the model's weights", Weights.equal)
    outcome.checks.append("weights")
