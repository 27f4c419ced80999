"""Translation with recurrent layers, as in Fathom and TBD."""

from benchlib.ml.models._bases import Workload

COMPONENT = Workload(
    "Sequence to sequence: two-layer LSTMs of 256 with attention, over 30 words of 8,000.", "Seq2Seq", batch_size=32
)
