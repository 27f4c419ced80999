"""ResNet-56 for CIFAR-10 (He et al., 2015)."""

from benchlib.components.models._small import BasicResNet


class ResNet56(BasicResNet):
    summary = "ResNet-56 for small images, with zero-padded shortcuts."
    blocks = 9


COMPONENT = ResNet56()
