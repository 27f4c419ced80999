"""The one pipeline that means the same work in every library."""

from typing import ClassVar

from benchlib.core.contracts import Component
from benchlib.core.options import FLAG, Option, choice


def step_options(crop: str, flip: bool, normalise: bool) -> dict[str, Option]:
    return {
        "crop": Option(choice("center", "random", "none"), "The part that is scaled to image_size.", crop),
        "flip": Option(FLAG, "Mirror half of the images, at random.", flip),
        "normalise": Option(FLAG, "Deliver float32 with ImageNet's mean and deviation, not uint8.", normalise),
    }


class Standard(Component):
    summary = "Decode, crop and scale; on request, flip and normalise."
    options: ClassVar = step_options("center", flip=False, normalise=False)


COMPONENT = Standard()
