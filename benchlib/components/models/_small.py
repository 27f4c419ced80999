"""What the classifiers for small images share."""

from typing import Any, ClassVar

from benchlib.core.loading import Model, Purpose
from benchlib.core.settings import Settings


class Classifier(Model):
    def usual_purpose(self, options: Settings) -> Purpose:
        return Purpose(classes=10, side=32)


class BasicResNet(Classifier):
    has_stochastic_depth = True
    # In each of its three stages.
    blocks: ClassVar[int]

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._networks import basic_resnet

        return basic_resnet(self.blocks, purpose.classes, purpose.stochastic_depth)
