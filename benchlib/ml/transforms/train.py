"""The standard pipeline with every step on."""

from typing import ClassVar

from benchlib.core.contracts import Component
from benchlib.ml.transforms.standard import step_options


class Train(Component):
    summary = "ImageNet's training recipe: a random crop, a flip, and normalisation."
    options: ClassVar = step_options("random", flip=True, normalise=True)


COMPONENT = Train()
