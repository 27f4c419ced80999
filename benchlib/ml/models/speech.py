"""Speech recognition, as in Fathom and TBD."""

from benchlib.ml.models._bases import Workload

COMPONENT = Workload(
    "A small Deep Speech 2: two convolutions, three two-way GRUs and CTC, on two seconds of sound.",
    "DeepSpeech",
    batch_size=4,
)
