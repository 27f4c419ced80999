"""The global generators of random numbers, in a trial that has imported torch."""

import pickle
import random
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch

from benchlib.components import plugins

_SEED = 20_011


def torch_state(device: str) -> list[bytes]:
    """It changes with each draw, on the host or on the device."""
    on_gpu = [] if device == "cpu" else [torch.get_device_module(device).get_rng_state(device)]
    return [tensor.numpy().tobytes() for tensor in (torch.get_rng_state(), *on_gpu)]


def state(device: str) -> list[bytes]:
    """With that of Python's and NumPy's generators."""
    return [*torch_state(device), pickle.dumps((random.getstate(), np.random.get_state()))]


@contextmanager
def seeded(device: str) -> Iterator[None]:
    """The same code draws the same numbers inside. Afterwards torch's generators go on from where they were."""
    place = torch.device(device)
    with torch.random.fork_rng([] if device == "cpu" else [place], device_type=place.type):
        plugins.seed_libraries(_SEED)
        yield
