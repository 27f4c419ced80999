"""ResNet-164 for CIFAR-10 (He et al., 2016)."""

from typing import Any

from benchlib.components.models._small import Classifier
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class ResNet164(Classifier):
    summary = "ResNet-164 for small images, with pre-activation bottlenecks."
    has_stochastic_depth = True

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._networks import bottleneck_resnet

        return bottleneck_resnet(18, purpose.classes, purpose.stochastic_depth)


COMPONENT = ResNet164()
