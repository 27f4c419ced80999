"""Any of torchvision's classifiers and box detectors, with random weights."""

import difflib
from typing import Any, ClassVar

from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.loading import Model
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings


class Torchvision(Model):
    summary = "One of torchvision's models, with random weights."
    libraries = ("torchvision",)
    options: ClassVar = {
        "architecture": Option(TEXT, "Its name. Default: resnet18, or fasterrcnn_mobilenet_v3_large_320_fpn for boxes.")
    }

    def build(self, options: Settings, classes: int, boxes: bool) -> Any:
        from torchvision import models

        name = options["architecture"] or ("fasterrcnn_mobilenet_v3_large_320_fpn" if boxes else "resnet18")
        if name not in models.list_models():
            close = difflib.get_close_matches(name, models.list_models(), n=1)
            raise Failure(f"torchvision has no model {name}" + "".join(f"; did you mean {each}?" for each in close))
        if name not in models.list_models(models.detection if boxes else models, exclude=["mask*", "keypoint*"]):
            wanted = "a box detector; use `model: torchvision`" if boxes else "an image classifier, such as resnet18"
            raise Unsupported(f"{name} does not fit this dataset, which needs {wanted}")
        # A detector would download its backbone's weights.
        return models.get_model(name, num_classes=classes, **({"weights_backbone": None} if boxes else {}))


COMPONENT = Torchvision()
