"""What the classifiers for small images share."""

from typing import Any, ClassVar

from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Model, Purpose


class Classifier(Model):
    def usual_purpose(self, options: Settings) -> Purpose:
        return Purpose(classes=10, side=32)


class SmallResNet(Classifier):
    has_stochastic_depth = True
    # In each of its three stages.
    blocks: ClassVar[int]
    has_bottlenecks: ClassVar[bool] = False

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.ml.models._networks import basic_resnet, bottleneck_resnet

        make = bottleneck_resnet if self.has_bottlenecks else basic_resnet
        return make(self.blocks, purpose.classes, purpose.stochastic_depth)
