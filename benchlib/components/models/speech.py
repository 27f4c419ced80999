"""Speech recognition, as in Fathom and TBD."""

from typing import Any

from benchlib.components.models._workload import Workload
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class DeepSpeechWorkload(Workload):
    summary = "A small Deep Speech 2: two convolutions, three two-way GRUs and CTC, on two seconds of sound."
    usual_batch_size = 4

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._language import DeepSpeech

        return DeepSpeech()


COMPONENT = DeepSpeechWorkload()
