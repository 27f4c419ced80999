"""Object detection, as in TBD and AIBench."""

from benchlib.ml.models._bases import Workload


class DetectorWorkload(Workload):
    summary = "torchvision's Faster R-CNN on MobileNetV3, for 320×320 images with four boxes each."
    usual_batch_size = 2
    libraries = ("torchvision",)
    network = "Detector"


COMPONENT = DetectorWorkload()
