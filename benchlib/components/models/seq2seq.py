"""Translation with recurrent layers, as in Fathom and TBD."""

from typing import Any

from benchlib.components.models._workload import Workload
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class Seq2SeqWorkload(Workload):
    summary = "Sequence to sequence: two-layer LSTMs of 256 with attention, over 30 words of 8,000."
    usual_batch_size = 32

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._language import Seq2Seq

        return Seq2Seq()


COMPONENT = Seq2SeqWorkload()
