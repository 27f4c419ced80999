"""Object detection, as in TBD and AIBench."""

from typing import Any

from benchlib.components.models._workload import Workload
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class DetectorWorkload(Workload):
    summary = "torchvision's Faster R-CNN on MobileNetV3, for 320×320 images with four boxes each."
    usual_batch_size = 2
    libraries = ("torchvision",)

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._perception import Detector

        return Detector()


COMPONENT = DetectorWorkload()
