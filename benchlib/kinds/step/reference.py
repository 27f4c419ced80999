"""After the timed run, in a process of its own: the same first step in plain torch, the counts, and the peak."""

from collections import Counter
from contextlib import nullcontext
from statistics import fmean
from typing import Any

import numpy as np
import torch

from benchlib import devices
from benchlib.components._generators import torch_state
from benchlib.core.clock import time
from benchlib.core.contracts import Invalid
from benchlib.core.devices import node_count, rounding_of, shares_of_peaks
from benchlib.core.settings import Settings
from benchlib.core.tasks import INAPPLICABLE, PUBLISHED, Outcome
from benchlib.kinds.step import DROPOUT, checks, evidence, torch_model
from benchlib.kinds.step.checks import BLIND, Rounding, Tolerance
from benchlib.kinds.step.evidence import Evidence, Weights
from benchlib.kinds.step.subject import Subject
from benchlib.measure.errors import loosening_caveats
from benchlib.ml import catalog
from benchlib.ml.compute.counting import counted_flops
from benchlib.ml.compute.peak import peak_tflops
from benchlib.ml.contracts.compute import CHECKED_SAMPLES
from benchlib.ml.frameworks._torch import as_array, gradients_of

# Batch normalisation needs two.
_COUNTED_SAMPLES = 2
_COMPARED_BATCHES = 8
# In a small model the error hangs on whether one ReLU tips over, so one draw cannot refuse a step. A large model's
# draws are slow, and agree.
_MOST_DRAWS, _SECONDS_OF_DRAWS = 16, 20


class Reference:
    """Eager torch in float32."""

    def __init__(self, subject: Subject, device: str, fixes_draws: bool = False) -> None:
        self._job, self._device, self._fixes_draws = subject.job, device, fixes_draws
        self._module = subject.module.to(device).train(self._job.trains)
        self._compares_gradients, self._parts = subject.compares_gradients, self._job.settings["micro_batches"]
        batches = map(subject.batch, range(self._job.settings["ranks"]))
        self._batches = [part for batch in batches for part in _in_parts(batch, self._parts)]
        self._start = [tensor.to("cpu", copy=True) for tensor in self._state()]
        devices.of(device).set_arithmetic(subject.task.settings | {"tf32": False, "cudnn_benchmark": False})
        # Whether a step has drawn random numbers that could not be fixed.
        self.is_random = False

    def first_step(self, rounding: Rounding | None = None) -> Evidence:
        """On the mean gradient of all ranks' micro-batches."""
        job, module, before = self._job, self._module, self._weights()
        scale, losses, gradients = job.loss_scale if rounding else 1, [], None
        draws = torch_model.fixed_draws(self._device) if self._fixes_draws else nullcontext()
        with draws, rounding.applied_to(module) if rounding else nullcontext():
            for arrays in reversed(self._batches):  # ending with the rank whose outputs were kept
                batch, state = [torch.tensor(array, device=self._device) for array in arrays], torch_state(self._device)
                with torch.set_grad_enabled(job.trains):
                    loss, outputs = module(*batch)
                losses.append(float(loss.detach()))
                self.is_random |= state != torch_state(self._device)
                if job.trains:
                    (loss * scale / len(self._batches)).backward()
        self._restore()
        if job.trains:
            for gradient in (weight.grad for weight in module.parameters() if weight.grad is not None):
                gradient.div_(scale)
            if self._compares_gradients:
                gradients = Weights.of(map(as_array, gradients_of(module)))
            else:
                job.optimizer(module).step()
        kept = outputs[:CHECKED_SAMPLES].detach().float().cpu().numpy()
        found = Evidence(before, fmean(losses[-self._parts :]), kept, self._weights(), gradients).as_descent()
        module.zero_grad()
        self._restore()
        return found

    def _weights(self) -> Weights:
        return Weights.of(weight.detach().float().cpu().numpy() for weight in self._module.parameters())

    def _state(self) -> list[torch.Tensor]:
        return [tensor.detach() for tensor in (*self._module.parameters(), *self._module.buffers())]

    def _restore(self) -> None:
        for tensor, start in zip(self._state(), self._start, strict=False):
            if tensor.shape == start.shape:  # a model may add or grow a buffer, as a cache
                tensor.copy_(start)


def _in_parts(batch: list[Any], count: int) -> list[Any]:
    return [batch] if count == 1 else list(zip(*(np.split(part, count) for part in batch), strict=True))


def verify_equal_work(subject: Subject, found: Evidence, device: str, outcome: Outcome) -> None:
    if subject.is_its_own_reference:
        outcome.unchecked["equal work"] = INAPPLICABLE + "eager pytorch in float32 on the CPU is the reference"
        return
    reference = Reference(subject, device, fixes_draws=DROPOUT in outcome.unchecked)
    exact = reference.first_step()
    evidence.verify_start(found, exact)
    outcome.checks.append("parameters")
    if reference.is_random:
        outcome.unchecked["output, first update"] = "the model samples at random, in a way that cannot be fixed"
        outcome.unchecked.pop(DROPOUT, None)
        return
    _verify_results(subject, found.as_descent(), exact, reference, outcome)
    if subject.task.settings["micro_batches"] > 1:
        checks.note_other_gradient(subject, device, outcome)


def _verify_results(subject: Subject, found: Evidence, exact: Evidence, reference: Reference, outcome: Outcome) -> None:
    settings = subject.task.settings
    tolerance, precision = Tolerance(settings["error_factor"]), _lower_precision(settings)
    names = list(subject.network.weights if subject.network else dict(subject.module.named_parameters()))
    is_torch = catalog.framework(settings["framework"]).is_torch
    layers, deadline = exact.before.layers(with_vectors=is_torch), time.perf_counter() + _SECONDS_OF_DRAWS
    if precision:
        found, exact, names = found.by_layer(layers), exact.by_layer(layers), [names[layer.start] for layer in layers]
    for draw in range(_MOST_DRAWS):
        if precision:
            rounding = Rounding(precision, draw)
            tolerance.widen(reference.first_step(rounding).by_layer(layers), exact, rounding.unit)
        try:
            _compare(subject, found, exact, names, tolerance, outcome)
            break
        except Invalid as fault:
            if not precision:
                raise
            if draw + 1 == _MOST_DRAWS or (draw and time.perf_counter() > deadline):
                why = f"going by the reference's own error in {precision}; `error_factor` allows more"
                raise Invalid(f"{fault}, {why}") from None
    if precision and not is_torch and "first update" in outcome.checks:
        outcome.unchecked["first update of biases and scales"] = (
            "this framework may add up their gradients in the lower precision, which loses most of a long sum"
        )
    outcome.caveats += loosening_caveats(tolerance.factor)


def _lower_precision(settings: Settings) -> str | None:
    if rounding_of(settings) == "float32":
        return None
    return "tf32" if settings["precision"] == "float32" else str(settings["precision"])


def _compare(
    subject: Subject, found: Evidence, exact: Evidence, names: list[str], tolerance: Tolerance, outcome: Outcome
) -> None:
    """It leaves the outcome alone unless all holds."""
    settings = subject.task.settings
    metrics = {"output_difference": evidence.output_difference(found, exact, tolerance.output)}
    allowed: dict[str, Any] = {"output": tolerance.output}
    if subject.job.trains:
        worst = evidence.update_difference(found, exact, names, tolerance.updates)
        # In a lower precision the worst layer is one whose gradient is mostly rounding.
        overall = evidence.overall_update_difference(found, exact)
        metrics["update_difference"] = overall if _lower_precision(settings) else worst
        allowed["first gradient" if subject.compares_gradients else "first update"] = np.median(tolerance.updates)
    outcome.metrics |= metrics
    for check, share in allowed.items():
        if share < BLIND:
            outcome.checks.append(check)
        else:
            outcome.unchecked[check] = f"most of it may differ by {BLIND:.0%} or more, so a wrong one could pass"


def add_counts(subject: Subject, device: str, outcome: Outcome) -> None:
    settings, metrics, network = subject.task.settings, outcome.metrics, subject.network
    if half := None if subject.model else _half_precision_of_weights(subject.module):
        outcome.caveats.append(f"ran with its own weights in {half}, whatever `precision` says")
    if network and not settings["step"]:
        macs, step_macs = float(network.macs), float(network.training_macs if subject.job.trains else network.macs)
    else:
        macs, step_macs = counted_macs(subject, device)
    if macs:
        metrics |= {"macs": macs, "tflops": 2 * step_macs * metrics["samples_per_s"] / 1e12}
        devices.of(settings["target"]).set_arithmetic(settings)
        peak = peak_tflops(half or settings["precision"], settings["target"])
        metrics["peak_tflops"] = peak * (node_count(settings) if settings["target"] == "cpu" else settings["ranks"])
        metrics["utilisation"] = shares_of_peaks(metrics)["utilisation"]
    else:
        why = "torch counts no matrix product or convolution in the model"
        outcome.unmeasured |= dict.fromkeys(("macs", "tflops", "utilisation"), why)
    published = {PUBLISHED + name: value for name, value in subject.published_accuracy.items()}
    metrics |= published
    outcome.measured_once += published


def _half_precision_of_weights(module: torch.nn.Module) -> str | None:
    """transformers loads a model in the precision in which it was saved."""
    sizes = Counter[str]()
    for weight in module.parameters():
        sizes[str(weight.dtype).removeprefix("torch.")] += weight.numel()
    most = max(sizes, key=sizes.__getitem__)
    return most if most in ("bfloat16", "float16") else None


def counted_macs(subject: Subject, device: str = "cpu") -> tuple[float, float]:
    """For one sample: of the forward pass, and of the whole step."""
    counted, settings = [[part[:_COUNTED_SAMPLES] for part in subject.batch(0)]], subject.task.settings
    if subject.keys and settings["dataset"]:
        timed = [batch for rank in range(settings["ranks"]) for batch in subject.batches(rank)]
        if _work_varies(subject, timed, device):
            counted = [part for batch in timed for part in _in_parts(batch, settings["micro_batches"])]
    forward, step = np.mean([_macs(subject, batch, device, subject.job.trains) for batch in counted], 0)
    return float(forward), float(step)


def _work_varies(subject: Subject, batches: list[Any], device: str) -> bool:
    """A model may skip its padding, and then two samples say little about the others."""
    pairs = ([part[:_COUNTED_SAMPLES] for part in batch] for batch in batches[:_COMPARED_BATCHES])
    return len({_macs(subject, pair, device, with_backward=False) for pair in pairs}) > 1


def _macs(subject: Subject, arrays: list[Any], device: str, with_backward: bool) -> tuple[float, float]:
    module = subject.module.to(device).train(subject.job.trains)
    batch, losses = [torch.as_tensor(part, device=device) for part in arrays], []
    forward = counted_flops(lambda: losses.append(module(*batch)[0]))
    backward = counted_flops(losses[0].backward, is_backward=True) if with_backward else 0
    return forward / 2 / len(batch[0]), (forward + backward) / 2 / len(batch[0])
