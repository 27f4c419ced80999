"""Translation with recurrent layers, as in Fathom and TBD."""

from benchlib.ml.models._bases import Workload


class Seq2SeqWorkload(Workload):
    summary = "Sequence to sequence: two-layer LSTMs of 256 with attention, over 30 words of 8,000."
    usual_batch_size = 32
    network = "Seq2Seq"


COMPONENT = Seq2SeqWorkload()
