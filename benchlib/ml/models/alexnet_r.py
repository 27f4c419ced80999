"""DLBench's AlexNet for CIFAR-10 (Shi et al., 2016)."""

from benchlib.ml.contracts.layers import Convolution, Network, Pool, Relu
from benchlib.ml.models._bases import Fixed

_layers = [Convolution(32, 5, pad=2), Relu(), Pool("max")] * 2
_NETWORK = Network((3, 32, 32), [*_layers, Convolution(64, 5, pad=2), Relu(), Pool("mean")], 10)

COMPONENT = Fixed("DLBench's AlexNet-R: three convolutions with pools, for CIFAR-10.", _NETWORK, batch_size=1024)
