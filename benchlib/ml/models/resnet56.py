"""ResNet-56 for CIFAR-10 (He et al., 2015)."""

from benchlib.ml.models._bases import SmallResNet


class ResNet56(SmallResNet):
    summary = "ResNet-56 for small images, with zero-padded shortcuts."
    blocks = 9


COMPONENT = ResNet56()
