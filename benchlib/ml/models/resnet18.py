"""The classifier of the data-loader landscape study."""

from typing import Any, ClassVar

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.models.torchvision import Torchvision


class ResNet18(Torchvision):
    summary = "torchvision's ResNet-18, with random weights."
    options: ClassVar = {}

    def build(self, options: Settings, purpose: Purpose) -> Any:
        return super().build({"architecture": "resnet18", "weights": None}, purpose)


COMPONENT = ResNet18()
