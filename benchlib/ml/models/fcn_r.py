"""DLBench's fully connected network for MNIST (Shi et al., 2016)."""

from benchlib.ml.contracts.layers import Dense, Network, Sigmoid
from benchlib.ml.models._bases import Fixed

_NETWORK = Network((1, 28, 28), [Dense(2048), Sigmoid(), Dense(4096), Sigmoid(), Dense(1024), Sigmoid()], 10)

COMPONENT = Fixed("DLBench's FCN-R: three sigmoid layers, for MNIST.", _NETWORK, batch_size=1024)
