"""Images with a box around each object."""

from typing import Any

from benchlib.core.tasks import Outcome
from benchlib.ml.contracts.converted import Converted
from benchlib.ml.contracts.loading import Labels
from benchlib.ml.modalities import Probes
from benchlib.ml.modalities.images import Images


class Boxes(Images):
    labels_follow_crop = True
    output, unfit_model = "boxes", "this dataset needs a box detector; use `model: torchvision`"
    quality_metrics, step_inputs = (), None

    def labels(self, data: Converted) -> Labels:
        from benchlib.ml.modalities.boxes.packing import BoxLabels

        return BoxLabels(data.most_label_bytes)

    def verify(self, probes: Probes, outcome: Outcome) -> None:
        from benchlib.ml.modalities.boxes.packing import check_boxes
        from benchlib.ml.modalities.images.checks import check_pixels

        check_pixels(probes, outcome, {"boxes": check_boxes})

    def loss(self, model: Any, inputs: Any, targets: Any) -> Any:
        # torchvision's detectors take no padding, and no box that a crop has emptied.
        kept = (rows[(rows[:, 4] >= 0) & (rows[:, 2:4] - rows[:, :2] >= 1).all(1)] for rows in targets)
        objects = [{"boxes": rows[:, :4], "labels": rows[:, 4].long()} for rows in kept]
        return sum(model(list(inputs), objects).values())


MODALITY = Boxes()
