"""A classifier that is small enough to train on a CPU."""

from typing import Any

from benchlib.core.contracts import Unsupported
from benchlib.core.settings import Settings
from benchlib.ml.contracts.loading import Purpose
from benchlib.ml.models._bases import Classifier


class ConvNet(Classifier):
    summary = "Two convolutions and two dense layers: quick on a CPU."

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.ml.models._networks import convnet

        if not purpose.side:
            raise Unsupported("convnet needs to know its images' size; set `image_size`")
        return convnet(purpose.classes, purpose.side)


COMPONENT = ConvNet()
