"""DLBench's language model for the Penn Treebank (Shi et al., 2016)."""

from benchlib.ml.contracts.layers import Embedding, Network, Recurrent
from benchlib.ml.models._bases import Fixed

_NETWORK = Network((32,), [Embedding(10_000, 256), Recurrent("lstm", 256), Recurrent("lstm", 256)], 10_000)

COMPONENT = Fixed(
    "DLBench's LSTM: two layers of 256 over 32 words, of 10,000.", _NETWORK, batch_size=256, only_for="step"
)
