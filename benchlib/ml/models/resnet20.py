"""ResNet-20 for CIFAR-10 (He et al., 2015)."""

from benchlib.ml.models._bases import SmallResNet


class ResNet20(SmallResNet):
    summary = "ResNet-20 for small images, with zero-padded shortcuts."
    blocks = 3


COMPONENT = ResNet20()
