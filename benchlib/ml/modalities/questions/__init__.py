"""Questions, each answered by a span of its paragraph."""

from collections.abc import Callable
from typing import Any

from benchlib.core.tasks import Task
from benchlib.ml.modalities import Modality


class Questions(Modality):
    is_encoded = uses_loaders = False
    preload = (f"{__name__}.answering",)
    output, unfit_model = "spans", "{model} answers no questions; write {{name: huggingface, repository: …}}"
    quality_metrics = ("f1", "exact_match")
    shared_part = "context"

    def problem(self, task: Task, training: Callable[[], list[Any]], held_out: Callable[[], list[Any]]) -> Any:
        from benchlib.ml.modalities.questions.answering import Answering

        return Answering(task, training, held_out())


MODALITY = Questions()
