"""DLBench's language model for the Penn Treebank (Shi et al., 2016)."""

from benchlib.core.settings import Settings
from benchlib.ml.contracts.layers import Embedding, Network, Recurrent
from benchlib.ml.models._bases import Described


class Lstm(Described):
    summary = "DLBench's LSTM: two layers of 256 over 32 words, of 10,000."
    usual_batch_size = 256
    only_for = "step"

    def describe(self, options: Settings) -> Network:
        return Network((32,), [Embedding(10_000, 256), Recurrent("lstm", 256), Recurrent("lstm", 256)], 10_000)


COMPONENT = Lstm()
