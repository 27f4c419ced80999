"""The nine-layer ResNet of DAWNBench's fast CIFAR-10 entries (Page, 2018)."""

from typing import Any

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.models._bases import Classifier


class ResNet9(Classifier):
    summary = "A wide, shallow ResNet for small images, which trains in few epochs."

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.ml.models._networks import resnet9

        return resnet9(purpose.classes)


COMPONENT = ResNet9()
