"""What the classifiers for small images share."""

from abc import abstractmethod
from typing import Any, ClassVar

from benchlib.core.contracts import Unsupported
from benchlib.core.loading import Model, Purpose
from benchlib.core.settings import Settings


class Classifier(Model):
    def usual_purpose(self, options: Settings) -> Purpose:
        return Purpose(classes=10, side=32)

    @abstractmethod
    def network(self, purpose: Purpose) -> Any: ...

    def build(self, options: Settings, purpose: Purpose) -> Any:
        if purpose.boxes:
            raise Unsupported("this dataset needs a box detector; use `model: torchvision`")
        return self.network(purpose)


class BasicResNet(Classifier):
    has_stochastic_depth = True
    # In each of its three stages.
    blocks: ClassVar[int]

    def network(self, purpose: Purpose) -> Any:
        from benchlib.components.models._networks import basic_resnet

        return basic_resnet(self.blocks, purpose.classes, purpose.stochastic_depth)
