"""Speech recognition, as in Fathom and TBD."""

from benchlib.ml.models._bases import Workload


class DeepSpeechWorkload(Workload):
    summary = "A small Deep Speech 2: two convolutions, three two-way GRUs and CTC, on two seconds of sound."
    usual_batch_size = 4
    network = "DeepSpeech"


COMPONENT = DeepSpeechWorkload()
