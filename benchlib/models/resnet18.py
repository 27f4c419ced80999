"""The classifier of the data-loader landscape study."""

from typing import Any, ClassVar

from benchlib.core.settings import Settings
from benchlib.models.torchvision import Torchvision


class ResNet18(Torchvision):
    summary = "torchvision's ResNet-18, with random weights."
    options: ClassVar = {}

    def build(self, options: Settings, classes: int, boxes: bool) -> Any:
        return super().build({"architecture": "resnet18"}, classes, boxes)


COMPONENT = ResNet18()
