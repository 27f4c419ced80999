"""Translation with attention alone, as in TBD and AIBench."""

from typing import Any

from benchlib.components.models._workload import Workload
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class TransformerWorkload(Workload):
    summary = "torch's Transformer: three layers of 256 on each side, over 32 words of 8,000."
    usual_batch_size = 32

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._language import Transformer

        return Transformer()


COMPONENT = TransformerWorkload()
