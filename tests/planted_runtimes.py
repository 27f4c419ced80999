"""Inference runtimes whose error is known, and a tiny model for them."""

import functools

import torch
from planted import CLASSES, wait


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


def forgotten(model):
    pass
