"""The classifier of the data-loader landscape study."""

from typing import Any, ClassVar

from benchlib.components.models.torchvision import Torchvision
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class ResNet18(Torchvision):
    summary = "torchvision's ResNet-18, with random weights."
    options: ClassVar = {}

    def build(self, options: Settings, purpose: Purpose) -> Any:
        return super().build({"architecture": "resnet18", "weights": None}, purpose)


COMPONENT = ResNet18()
