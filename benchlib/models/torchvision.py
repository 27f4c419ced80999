"""Any of torchvision's classifiers and box detectors."""

import difflib
from typing import Any, ClassVar

from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.loading import Model, Purpose
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings


class Torchvision(Model):
    summary = "One of torchvision's models, with random or published weights."
    libraries = ("torchvision",)
    options: ClassVar = {
        "architecture": Option(
            TEXT, "Its name. Default: resnet18, or fasterrcnn_mobilenet_v3_large_320_fpn for boxes."
        ),
        "weights": Option(TEXT, "Published weights to download, such as DEFAULT. Default: random ones."),
    }

    def is_pretrained(self, options: Settings) -> bool:
        return bool(options["weights"])

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from torchvision import models

        boxes = purpose.boxes
        name = options["architecture"] or ("fasterrcnn_mobilenet_v3_large_320_fpn" if boxes else "resnet18")
        if name not in models.list_models():
            close = difflib.get_close_matches(name, models.list_models(), n=1)
            raise Failure(f"torchvision has no model {name}" + "".join(f"; did you mean {each}?" for each in close))
        if name not in models.list_models(models.detection if boxes else models, exclude=["mask*", "keypoint*"]):
            wanted = "a box detector; use `model: torchvision`" if boxes else "an image classifier, such as resnet18"
            raise Unsupported(f"{name} does not fit this dataset, which needs {wanted}")
        if options["weights"]:
            known = models.get_model_weights(name).__members__
            if (weights := options["weights"].upper()) not in known:
                raise Failure(f"{name} has no weights {options['weights']}; choose from {', '.join(known)}")
            return models.get_model(name, weights=weights)
        # A detector would download its backbone's weights.
        return models.get_model(name, num_classes=purpose.classes, **({"weights_backbone": None} if boxes else {}))


COMPONENT = Torchvision()
