"""Any of torchvision's classifiers and box detectors."""

from typing import Any, ClassVar

from benchlib.core.contracts import Failure, Unsupported
from benchlib.core.options import TEXT, Option
from benchlib.core.settings import Settings
from benchlib.core.text import did_you_mean
from benchlib.ml.contracts.loading import Model, Purpose

_ACCURACIES = {"acc@1": "accuracy", "acc@5": "top5_accuracy"}


class Torchvision(Model):
    summary = "One of torchvision's models, with random or published weights."
    libraries = ("torchvision",)
    outputs = ("classes", "boxes")
    options: ClassVar = {
        "architecture": Option(
            TEXT, "Its name. Default: resnet18, or fasterrcnn_mobilenet_v3_large_320_fpn for boxes."
        ),
        "weights": Option(TEXT, "Published weights to download, such as DEFAULT. Default: random ones."),
    }

    def is_pretrained(self, options: Settings) -> bool:
        return bool(options.get("weights"))

    def usual_purpose(self, options: Settings) -> Purpose:
        weights = self._published(options)
        return Purpose(classes=1000, side=weights.transforms().crop_size[0] if weights else 224)

    def published_accuracy(self, options: Settings) -> dict[str, float]:
        weights = self._published(options)
        scores = weights.meta["_metrics"]["ImageNet-1K"] if weights else {}
        return {name: scores[key] / 100 for key, name in _ACCURACIES.items() if key in scores}

    def _published(self, options: Settings) -> Any:
        """The entry of the named weights, or else of the architecture's first ones. It downloads nothing."""
        from torchvision import models

        if (name := options.get("architecture") or "resnet18") not in models.list_models(models):
            return None
        return models.get_model_weights(name).__members__.get((options.get("weights") or "IMAGENET1K_V1").upper())

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from torchvision import models

        boxes = purpose.output == "boxes"
        name = options["architecture"] or ("fasterrcnn_mobilenet_v3_large_320_fpn" if boxes else "resnet18")
        if name not in models.list_models():
            hint = did_you_mean(name, models.list_models())
            raise Failure(f"torchvision has no model {name}{hint and '; '}{hint}")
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
