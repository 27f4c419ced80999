"""Translation with attention alone, as in TBD and AIBench."""

from benchlib.ml.models._bases import Workload

COMPONENT = Workload(
    "torch's Transformer: three layers of 256 on each side, over 32 words of 8,000.", "Transformer", batch_size=32
)
