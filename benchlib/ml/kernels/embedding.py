"""Looking up rows of a table."""

from typing import ClassVar

from benchlib.core.options import extent
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Kernel, Operation


class Embedding(Kernel):
    summary = "Gathers a table's row for each token."
    directions, has_flops = ("forward", "backward"), False
    options: ClassVar = {
        "tokens": extent("Looked up in one call."),
        "vocabulary": extent("The table's rows."),
        "size": extent("Of a row."),
    }
    smoke_limits: ClassVar = {"tokens": 64, "vocabulary": 512, "size": 128}

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        import torch

        tokens, vocabulary, size = (options[name] for name in self.options)
        gradients = [1] if direction == "backward" else []
        # The gradient is as large as the table. Going forward, a row that several tokens share is read once.
        touched = vocabulary if gradients else vocabulary * (1 - (1 - 1 / vocabulary) ** tokens)
        return Operation(
            torch.nn.functional.embedding,
            [(tokens,), (vocabulary, size)],
            None,
            indices={0: vocabulary},
            gradients=gradients,
            values_moved=round((tokens + touched) * size),
        )


COMPONENT = Embedding()
