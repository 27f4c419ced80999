"""After the timed run, in a process of its own: the same first step in plain torch, the counts, and the peak."""

import torch

from benchlib import devices
from benchlib.core.compute import CHECKED_SAMPLES
from benchlib.core.devices import rounding_of
from benchlib.core.tasks import PUBLISHED, Outcome
from benchlib.kinds.step import evidence
from benchlib.kinds.step.evidence import Evidence, Weights
from benchlib.kinds.step.subject import Subject
from benchlib.trial.counting import counted_flops
from benchlib.trial.peak import peak_tflops

# Batch normalisation needs two.
_COUNTED_SAMPLES = 2


def verify_equal_work(subject: Subject, found: Evidence, outcome: Outcome) -> None:
    settings = subject.task.settings
    if [settings[name] for name in ("framework", "precision", "target", "ranks")] == ["pytorch", "float32", "cpu", 1]:
        outcome.unchecked["equal work"] = "eager pytorch in float32 on the CPU is the reference"
        return
    reference, is_random = first_step(subject)
    evidence.verify_start(found, reference)
    outcome.checks.append("parameters")
    if is_random:
        outcome.unchecked["output, first update"] = "the model draws random numbers, as dropout does"
        return
    outcome.metrics["output_difference"] = evidence.output_difference(found, reference, rounding_of(settings))
    outcome.checks.append("output")
    if subject.job.trains and settings["optimizer"] != "sgd":
        outcome.unchecked["first update"] = (
            "other optimizers than sgd may magnify a gradient's rounding to a whole step"
        )
    elif subject.job.trains:
        names = subject.network.weights if subject.network else dict(subject.module.named_parameters())
        difference = evidence.update_difference(found, reference, rounding_of(settings), list(names))
        outcome.metrics["update_difference"] = difference
        outcome.checks.append("first update")


def first_step(subject: Subject) -> tuple[Evidence, bool]:
    """On the mean gradient of all ranks' batches. Also says whether it drew random numbers."""
    job, ranks = subject.job, subject.task.settings["ranks"]
    module = subject.module.train(job.trains)
    before, is_random = Weights.of(each.detach().numpy() for each in module.parameters()), False
    for rank in reversed(range(ranks)):  # ending with the rank whose outputs were kept
        batch, state = list(map(torch.as_tensor, subject.batch(rank))), torch.get_rng_state()
        with torch.set_grad_enabled(job.trains):
            loss, outputs = module(*batch)
        is_random |= not state.equal(torch.get_rng_state())
        if job.trains:
            (loss / ranks).backward()
    if job.trains:
        job.optimizer(module).step()
    after = Weights.of(each.detach().numpy() for each in module.parameters())
    return Evidence(before, float(loss.detach()), outputs[:CHECKED_SAMPLES].detach().float().numpy(), after), is_random


def add_counts(subject: Subject, outcome: Outcome) -> None:
    settings, metrics, network = subject.task.settings, outcome.metrics, subject.network
    if network and not settings["step"]:
        macs, step_macs = float(network.macs), float(network.training_macs if subject.job.trains else network.macs)
    else:
        macs, step_macs = counted_macs(subject)
    if macs:
        metrics |= {"macs": macs, "tflops": 2 * step_macs * metrics["samples_per_s"] / 1e12}
        devices.of(settings["target"]).set_arithmetic(settings)
        peak = peak_tflops(settings["precision"], settings["target"])
        metrics["peak_tflops"] = peak * (1 if settings["target"] == "cpu" else settings["ranks"])
        metrics["utilisation"] = metrics["tflops"] / metrics["peak_tflops"]
    else:
        why = "torch counts no matrix product or convolution in the model"
        outcome.unmeasured |= dict.fromkeys(("macs", "tflops", "utilisation"), why)
    published = {PUBLISHED + name: value for name, value in subject.published_accuracy.items()}
    metrics |= published
    outcome.measured_once += published


def counted_macs(subject: Subject) -> tuple[float, float]:
    """For one sample: of the forward pass, and of the whole step."""
    module = subject.module.train(subject.job.trains)
    batch = [torch.as_tensor(part[:_COUNTED_SAMPLES]) for part in subject.batch(0)]
    losses = []
    forward = counted_flops(lambda: losses.append(module(*batch)[0]))
    backward = counted_flops(losses[0].backward) if subject.job.trains else 0
    return forward / 2 / len(batch[0]), (forward + backward) / 2 / len(batch[0])
