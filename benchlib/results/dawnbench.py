"""DAWNBench's tasks, and its names for the quality metrics."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple


class Contest(NamedTuple):
    name: str
    metric: str
    target: float
    held_out_samples: int


# By benchlib's name for the dataset.
CONTESTS = {
    "cifar10": Contest("CIFAR10", "accuracy", 0.94, 10_000),
    "imagenet": Contest("ImageNet", "top5_accuracy", 0.93, 50_000),
    "squad": Contest("SQuAD", "f1", 0.75, 10_570),
}
# Each metric's column, and what stands there for a perfect score.
COLUMNS = {
    "accuracy": ("top1Accuracy", 100),
    "top5_accuracy": ("top5Accuracy", 100),
    "f1": ("f1Score", 1),
    "exact_match": ("exactMatch", 1),
    "agreement": ("agreement", 1),
}


def task_name(settings: Mapping[str, Any], held_out_samples: float | None) -> str:
    """DAWNBench's name only for a run that is judged on its held-out data, so that others do not pass for it."""
    judged = "validation" if settings.get("validation") else "dataset"
    if (dataset := settings[judged]) not in CONTESTS:
        return re.sub(r"[^\w-]+", "-", dataset.rpartition("/")[2])
    is_cut = settings.get("holdout") or (settings.get(f"{judged}.limit") and settings[f"{judged}.split"] == "train")
    is_whole = round(held_out_samples or 0) == CONTESTS[dataset].held_out_samples and not is_cut
    return CONTESTS[dataset].name if is_whole else f"{dataset}-subset"
