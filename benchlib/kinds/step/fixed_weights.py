"""Holding a model at its first weights, so that its millionth step meets the same numbers as its first.

Trained on a few batches of noise, a model overflows, or its gradients sink to denormal numbers and zeros. That changes
the time of a step, and the sooner the faster the machine is.
"""

import tempfile
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np

from benchlib.components import registry
from benchlib.ml.contracts.compute import Job, Trainer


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
