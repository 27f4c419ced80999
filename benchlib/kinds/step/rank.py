"""Timing a step, on each of its ranks."""

import importlib
import math
import re
import tempfile
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager, nullcontext
from functools import partial
from itertools import cycle
from statistics import fmean
from typing import Any

import numpy as np

from benchlib import devices
from benchlib.components import registry
from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.core.devices import RANK_SECONDS
from benchlib.core.tasks import TIMED, Outcome, Task
from benchlib.kinds.step import DROPOUT
from benchlib.kinds.step.evidence import Evidence, Weights
from benchlib.kinds.step.subject import Subject
from benchlib.measure.cores import thread_count
from benchlib.measure.effective_settings import EffectiveSettings
from benchlib.measure.launch import MemoryGuard, forget_peak
from benchlib.measure.ranks import Group
from benchlib.measure.timing import Timing, time_calls
from benchlib.measure.turns import turns_of
from benchlib.ml import catalog
from benchlib.ml.compute.weights import verify_change
from benchlib.ml.contracts.compute import PHASES, Job, Profile, Trainer
from benchlib.ml.frameworks._compile_modes import check_mode
from benchlib.ml.frameworks.pytorch import is_sharded

# From the ranks' profiles to time by operator type and by layer, and one trace.
# Tried in turn on an operator's name in any framework, in lower case and without underscores.
_TYPES = {
    "communication": "|".join(["c10d|allreduce|paramcomms", *(dev.collectives for dev in devices.known().values())]),
    "recurrent": "rnn|lstm|gru",
    "attention": "scaleddotproduct|attention",
    "convolution": "conv(?!ert)",
    "matrix product": r"matmul|dot|gemm|linear$|\b(add|b|badd)?b?m[mv]\b",
    "normalisation": "(batch|layer|group|rms|instance)norm",
    "pooling": "pool|reducewindow|selectandscatter|roialign",
    "embedding": "embedding|gather|segmentsum|scatter|indexselect",
    "reduction": r"softmax|loss|entropy|reduce|\b(sum|mean|a?max|a?min|var|norm|sort|topk|nms|argmax)\b|biasaddgrad",
    "data movement": "copy|cat|stack|pack|transpose|permute|reshape|view|slice|select|split|pad|fill|zero|clone|cast|"
    r"convert|empty|expand|squeeze|broadcast|iota|tile|index|contiguous|flatten|resize|unbind|detach|stride|\b(t|to|rev)\b",
    "elementwise": "maximum|minimum|compare|add|sub|mul|div|neg|exp|log|pow|sqrt|square|tanh|sigmoid|"
    r"elu|silu|threshold|softplus|clamp|where|abs|lerp|dropout|bernoulli|momentum|fus(ed|ion)|\b(eq|ne|gt|ge|lt|le)\b",
}
_NO_OPERATOR = re.compile(r"autograd::|Backward\d*$|Optimizer\.|^torch::autograd|^Distributed|Dynamo|Compiled|Pregraph")


def operator_type(name: str) -> str:
    if _NO_OPERATOR.search(name):  # the framework's own bookkeeping, around its operators
        return "other"
    bare = name.lower().replace("_", "").replace("-", "")
    return next((kind for kind, pattern in _TYPES.items() if re.search(pattern, bare)), "other")


def add_profile(ranks: list[Profile], outcome: Outcome) -> None:
    """Seconds in a step, on the average rank."""
    seconds: dict[str, dict[str, float]] = {"operator type": defaultdict(float), "layer": defaultdict(float)}
    for name, layer, taken in (operator for rank in ranks for operator in rank.operators):
        # TensorFlow and JAX make a recurrent layer of plain operators.
        kind = "recurrent" if re.fullmatch(r"recurrent\d+", layer) else operator_type(name)
        seconds["operator type"][kind] += taken / len(ranks)
        seconds["layer"][layer or "(no layer)"] += taken / len(ranks)
    if seconds["layer"]:
        outcome.series |= {"profile": {view: dict(parts) for view, parts in seconds.items()}, "trace": _merged(ranks)}
    else:
        outcome.warnings.append("the profiler saw no operator; only pytorch is profiled on a GPU")


def _merged(ranks: list[Profile]) -> dict[str, Any]:
    """Chrome's format. Each rank is a process, and time starts with the first event."""
    start = min(event["ts"] for rank in ranks for event in rank.events)
    events: list[dict[str, Any]] = []
    for number, rank in enumerate(ranks):
        own: dict[str, Any] = {"pid": number + 1}
        lanes: dict[tuple[Any, Any], int] = {}
        events.append(own | {"ph": "M", "name": "process_name", "args": {"name": f"rank {number}"}})
        for event in rank.events:
            lane = lanes.setdefault((event["pid"], event["tid"]), 1000 * (number + 1) + len(lanes))
            events.append(event | own | {"tid": lane, "ts": round(event["ts"] - start, 3)})
    return {"traceEvents": events, "displayTimeUnit": "ms"}


# Holding a model at its first weights, so that its millionth step meets the same numbers as its first. Trained on a few
# batches of noise, a model overflows, or its gradients sink to denormal numbers and zeros. That changes the time of a
# step, and the sooner the faster the machine is.
def applies(job: Job) -> bool:
    """An optimizer of the user's may skip its work at a rate of 0."""
    return job.trains and not registry.plugin_reference("optimizers", job.settings["optimizer"])


@contextmanager
def held_afterwards(trainer: Trainer) -> Iterator[None]:
    """Put the weights back after the steps inside, and set the learning rate to 0. One step can be too many."""
    with tempfile.TemporaryFile() as file:  # a copy in memory would count towards the trial's limit
        count = 0
        for array in trainer.weights():
            np.save(file, array)
            count += 1
        yield
        file.seek(0)
        trainer.set_weights(np.load(file) for _ in range(count))
    trainer.set_learning_rate(0)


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
    is_held = applies(subject.job)
    with (
        held_afterwards(trainer) if is_held else nullcontext(),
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
    _add_tokens(subject, group, outcome)
    _verify_loss(trainer, evidence, is_held, outcome)
    if is_sharded(settings):
        _verify_shards(trainer, sum(evidence.before.sizes), group, outcome)
    outcome.caveats += [*timing.caveats, *trainer.caveats, *_caveats(subject)]

    _add_phases(subject, trainer, batches[0], timing, group, outcome)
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
    if settings["profile"]:
        steps = min(math.ceil(_PROFILED_SECONDS / timing.seconds), _MOST_PROFILED_STEPS)
        group.wait()
        # On a GPU the others' profiles would hold the times of launches.
        is_readable = framework.is_torch or settings["target"] == "cpu"
        add_profile(group.gather(trainer.profile(batches[0], steps) if is_readable else Profile()), outcome)

    if not smoke:  # which compiles in no mode
        check_mode(settings, framework.is_torch and framework.compiles, partial(trainer.step, batches[0]), outcome)

    if subject.is_watched:
        from benchlib.kinds.step.methods import verify_in_force

        verify_in_force(subject.module, trainer.step, batches[0], settings, framework.compiles, outcome)

    # Last of all, because it moves weights that were held.
    last_step, start = partial(trainer.step, batches[0]), evidence.after
    if is_held:
        start = Weights.of(trainer.weights())
        trainer.set_learning_rate(settings["learning_rate"])
    if framework.is_torch and subject.has_own_code:
        effective.look_inside(last_step)
    elif is_held:
        last_step()
    effective.report(outcome, group)
    if subject.job.trains:
        _verify_weights(trainer, start, group, outcome)
    return outcome, evidence


@contextmanager
def _noting_chance(subject: Subject, device: str, outcome: Outcome) -> Iterator[None]:
    from benchlib.components._generators import torch_state
    from benchlib.kinds.step import dropout

    before = torch_state(device)
    yield
    is_random = torch_state(device) != before or (subject.job.trains and dropout.is_in(subject.module))
    if is_random and not subject.is_its_own_reference:
        outcome.unchecked[DROPOUT] = "it is timed, but the step that is held to the reference draws no random numbers"


def step_without_dropout(task: Task, group: Group) -> Evidence:
    """The first step once more, of a model that differs in nothing else from the timed one."""
    from benchlib.kinds.step import dropout

    subject, settings = Subject(task, is_compared=True), task.settings
    group.join(settings["target"])
    devices.of(settings["target"]).set_arithmetic(settings)
    framework = catalog.framework(settings["framework"])
    if framework.compiles:  # or it would bring a generator of its own
        importlib.import_module("torch._inductor.config").fallback_random = True  # type: ignore[attr-defined]
    trainer = framework.open(subject.job, group.device, thread_count())
    batches = list(map(trainer.place, subject.batches(group.rank)))
    with dropout.fixed_draws(group.device):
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


def _caveats(subject: Subject) -> Iterator[str]:
    if subject.task.settings["parallel"] == "fsdp" and not is_sharded(subject.task.settings):
        yield "was not sharded, since it has one rank; raise `ranks`"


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


def _add_phases(subject: Subject, trainer: Trainer, batch: Any, timing: Timing, group: Group, outcome: Outcome) -> None:
    if not subject.job.trains:
        outcome.metrics["forward_seconds"] = timing.seconds
        outcome.unmeasured |= {f"{phase}_seconds": "the mode is `forward`" for phase in PHASES[1:]}
        return
    parts = trainer.phases(batch, math.ceil(timing.calls / 3))
    # The other passes, and under FSDP this one too, wait for the slowest rank.
    if group.size > 1 and not is_sharded(subject.task.settings):
        outcome.series[RANK_SECONDS] = group.gather(float(parts[0]))
    for phase, seconds in zip(PHASES, parts, strict=True):
        outcome.metrics[f"{phase}_seconds"] = float(timing.seconds * seconds / sum(parts))


def _add_tokens(subject: Subject, group: Group, outcome: Outcome) -> None:
    if tokens := subject.tokens_per_sample:
        padding = fmean(group.gather(subject.padding_share(group.rank)))
        outcome.metrics["tokens_per_s"] = (1 - padding) * tokens * outcome.metrics["samples_per_s"]
        outcome.metrics |= {"padding_share": padding} if "attention_mask" in subject.keys else {}
