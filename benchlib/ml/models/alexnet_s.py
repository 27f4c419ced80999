"""DLBench's AlexNet for ImageNet (Shi et al., 2016)."""

from benchlib.ml.contracts.layers import Convolution, Dense, Network, Pool, Relu
from benchlib.ml.models._bases import Fixed

_layers = [Convolution(96, 11, 4, 2), Relu(), Pool("max"), Convolution(256, 5, pad=2), Relu(), Pool("max")]
for filters in (384, 384, 256):
    _layers += [Convolution(filters, 3, pad=1), Relu()]
_NETWORK = Network((3, 224, 224), [*_layers, Pool("max"), Dense(4096), Relu(), Dense(4096), Relu()], 1000)

COMPONENT = Fixed(
    "DLBench's AlexNet-S: for 224×224 images, with no groups, normalisation or dropout.", _NETWORK, batch_size=16
)
