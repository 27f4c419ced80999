"""The standard pipeline with every step on."""

from typing import ClassVar

from benchlib.components.transforms.standard import step_options
from benchlib.core.contracts import Component


class Train(Component):
    summary = "ImageNet's training recipe: a random crop, a flip, and normalisation."
    options: ClassVar = step_options("random", flip=True, normalise=True)


COMPONENT = Train()
