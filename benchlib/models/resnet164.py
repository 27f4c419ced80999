"""ResNet-164 for CIFAR-10 (He et al., 2016)."""

from typing import Any

from benchlib.core.loading import Purpose
from benchlib.models._small import Classifier


class ResNet164(Classifier):
    summary = "ResNet-164 for small images, with pre-activation bottlenecks."
    has_stochastic_depth = True

    def network(self, purpose: Purpose) -> Any:
        from benchlib.models._networks import bottleneck_resnet

        return bottleneck_resnet(18, purpose.classes, purpose.stochastic_depth)


COMPONENT = ResNet164()
