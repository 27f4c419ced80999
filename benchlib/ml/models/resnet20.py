"""ResNet-20 for CIFAR-10 (He et al., 2015)."""

from benchlib.ml.models._bases import SmallResNet

COMPONENT = SmallResNet("ResNet-20 for small images, with zero-padded shortcuts.", blocks=3)
