"""Object detection, as in TBD and AIBench."""

from benchlib.ml.models._bases import Workload

COMPONENT = Workload(
    "torchvision's Faster R-CNN on MobileNetV3, for 320×320 images with four boxes each.",
    "Detector",
    batch_size=2,
    libraries=("torchvision",),
)
