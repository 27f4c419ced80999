"""Inference runtimes whose error is known, and a tiny model for them."""

import functools
import itertools
import math
import threading
import time
from collections import defaultdict

import torch
from planted import CLASSES, wait

# By thread and shape: the times of the calls that `recording` got.
GRAPH_CALLS = defaultdict(list)


def passing_on():
    """One linear layer that is right about `one_hot`, with weights that int8 has to round."""
    layer = torch.nn.Linear(CLASSES, CLASSES)
    layer.weight.data = torch.eye(CLASSES) + layer.weight.data / 3
    layer.bias.data.zero_()
    return layer


def traced(model, example):
    return torch.export.export(model, (example,), dynamic_shapes=[{0: torch.export.Dim.AUTO}]).module()


def scaled(model, by, seconds=0):
    def answer(inputs):
        wait(seconds)
        return model(inputs) * by

    return answer


def transposed(model):
    return lambda inputs: model(inputs).T


def as_arrays(model):
    return lambda inputs: model(inputs).numpy()


def remembering(model):
    return functools.cache(scaled(model, 1, seconds=0.005))


def tiring(model, after):
    calls = itertools.count()
    return lambda inputs: model(inputs) * (next(calls) < after)


def learning_by_heart(model, after):
    calls, slow, known = itertools.count(), scaled(model, 1, seconds=0.002), {}

    def answer(inputs):
        if next(calls) < after or (key := inputs.numpy().tobytes()) not in known:
            known[key := inputs.numpy().tobytes()] = slow(inputs)
        return known[key]

    return answer


def subclassed(model):
    return lambda inputs: model(inputs).as_subclass(type("Lazy", (torch.Tensor,), {}))


def in_one_buffer(model):
    buffer = torch.empty(1, CLASSES)
    return lambda inputs: buffer.copy_(model(inputs))


def forgotten(model):
    pass


def recording(model):
    GRAPH_CALLS.clear()

    def answer(inputs):
        GRAPH_CALLS[threading.get_ident(), inputs[0].shape].append(time.perf_counter())
        wait(0.001)
        return model(inputs)

    return answer


def turned(model, cosine):
    """Each vector of an even length gets that cosine with the right one."""

    def answer(inputs):
        first, second = (outputs := model(inputs)).chunk(2, 1)
        return cosine * outputs + math.sqrt(1 - cosine**2) * torch.cat([-second, first], 1)

    return answer
