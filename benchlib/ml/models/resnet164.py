"""ResNet-164 for CIFAR-10 (He et al., 2016)."""

from benchlib.ml.models._bases import SmallResNet

COMPONENT = SmallResNet(
    "ResNet-164 for small images, with pre-activation bottlenecks.", blocks=18, has_bottlenecks=True
)
