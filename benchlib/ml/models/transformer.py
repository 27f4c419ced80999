"""Translation with attention alone, as in TBD and AIBench."""

from benchlib.ml.models._bases import Workload


class TransformerWorkload(Workload):
    summary = "torch's Transformer: three layers of 256 on each side, over 32 words of 8,000."
    usual_batch_size = 32
    network = "Transformer"


COMPONENT = TransformerWorkload()
