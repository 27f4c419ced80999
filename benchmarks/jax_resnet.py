"""Where JAX's step of ResNet-50 spends its time on the CPU: in benchlib's port, or in XLA's convolutions.

python benchmarks/jax_resnet.py [BATCH]

It times the network's convolutions one by one, as a plain `jax.lax` call and in torch, and then the port's whole step.
Each figure is the CPU time of one call with one thread, after the compiler has finished.
"""

import os
import sys
import time
from collections import Counter
from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np

from benchlib.components import extras, registry
from benchlib.core.tasks import Task
from benchlib.kinds.step.subject import Subject
from benchlib.ml import catalog
from benchlib.ml.contracts.layers import Convolution, Shape

PARTS = ("outputs", "gradients of inputs", "gradients of filters")
ONE_THREAD = {"NPROC": "1", "OMP_NUM_THREADS": "1", "JAX_PLATFORMS": "cpu"}


def cpu_seconds(call: Callable[[], object]) -> float:
    started = time.process_time()
    call()
    return time.process_time() - started


def in_jax(layer: Convolution, shape: Shape, batch: int) -> list[float]:
    import jax

    def convolve(images: Any, filters: Any) -> Any:
        strides, padding, layout = (layer.stride,) * 2, [(layer.pad,) * 2] * 2, ("NHWC", "HWIO", "NHWC")
        return jax.lax.conv_general_dilated(images, filters, strides, padding, dimension_numbers=layout)

    def part(number: int, images: Any, filters: Any, errors: Any) -> Any:
        outputs, backward = jax.vjp(convolve, images, filters)
        return (outputs, *backward(errors))[number]

    shapes = [(batch, *shape[1:], shape[0]), (layer.size, layer.size, shape[0], layer.filters)]
    shapes += [(batch, *layer.output(shape)[1:], layer.filters)]
    arrays = jax.block_until_ready(jax.device_put([np.ones(each, np.float32) for each in shapes]))
    programs = [jax.jit(partial(part, number)).lower(*arrays).compile() for number in range(len(PARTS))]
    return [cpu_seconds(lambda run=run: run(*arrays).block_until_ready()) for run in programs]


def in_torch(layer: Convolution, shape: Shape, batch: int) -> list[float]:
    import torch

    images, errors = torch.ones(batch, *shape), torch.ones(batch, *layer.output(shape))
    filters, how = torch.ones(layer.weights(shape)["weight"]), (layer.stride, layer.pad)
    return [
        cpu_seconds(partial(torch.conv2d, images, filters, None, *how)),
        cpu_seconds(partial(torch.nn.grad.conv2d_input, images.shape, filters, errors, *how)),
        cpu_seconds(partial(torch.nn.grad.conv2d_weight, images, filters.shape, errors, *how)),
    ]


def whole_step(subject: Subject) -> float:
    trainer = catalog.framework("jax").open(subject.job, "cpu", 1)
    batch = trainer.place(subject.batch(0))
    return min(cpu_seconds(lambda: (trainer.step(batch), trainer.wait())) for _ in range(2))  # the first compiles


def compare(batch: str = "16") -> None:
    settings = {name: option.default for name, option in registry.kind("step").options.items()}
    settings |= {"model": "resnet-50", "batch_size": int(batch), "learning_rate": 0}
    subject = Subject(Task("step", settings | {"optimizer.momentum": 0.9, "optimizer.nesterov": False}, "."))
    assert subject.network
    counts = Counter((each.layer, each.shape) for each in subject.network.flat if isinstance(each.layer, Convolution))
    sums = [
        sum(count * np.array(side(*each, int(batch))) for each, count in counts.items()) for side in (in_jax, in_torch)
    ]
    for name, ours, theirs in zip(PARTS, *sums, strict=True):
        print(f"| {name} | {ours:.1f} | {theirs:.1f} |", flush=True)
    print(f"| the port's whole step | {whole_step(subject):.1f} | |")


if __name__ == "__main__":
    if not ONE_THREAD.items() <= os.environ.items():
        python = str(extras.python_of("jax") or sys.executable)
        checkout = {"PYTHONPATH": os.path.dirname(os.path.dirname(os.path.abspath(__file__)))}
        os.execve(python, [python, *sys.argv], os.environ | ONE_THREAD | checkout)
    compare(*sys.argv[1:])
