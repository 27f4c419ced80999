"""DLBench's large fully connected network (Shi et al., 2016)."""

from benchlib.ml.contracts.layers import Dense, Network, Sigmoid
from benchlib.ml.models._bases import Fixed

# 26,752 inputs, as a grey image so that a dataset can fill them.
_NETWORK = Network((1, 128, 209), [Dense(2048), Sigmoid()] * 3, 26752)

COMPONENT = Fixed("DLBench's FCN-S: 26,752 inputs and outputs, and three sigmoid layers of 2,048.", _NETWORK)
