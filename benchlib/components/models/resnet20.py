"""ResNet-20 for CIFAR-10 (He et al., 2015)."""

from benchlib.components.models._small import BasicResNet


class ResNet20(BasicResNet):
    summary = "ResNet-20 for small images, with zero-padded shortcuts."
    blocks = 3


COMPONENT = ResNet20()
