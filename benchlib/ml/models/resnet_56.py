"""DLBench's ResNet-56 for CIFAR-10 (Shi et al., 2016)."""

from benchlib.ml.contracts.layers import GlobalPool, Network, PaddedShortcut, Relu
from benchlib.ml.models._bases import Fixed, basic_block, normalised

_layers = [*normalised(16, 3, bias=True), Relu(), *basic_block(16, 1, [], bias=True) * 9]
for width in (32, 64):
    _layers += basic_block(width, 2, [PaddedShortcut()], bias=True) + basic_block(width, 1, [], bias=True) * 8
_NETWORK = Network((3, 32, 32), [*_layers, GlobalPool()], 10)

COMPONENT = Fixed("DLBench's ResNet-56, whose convolutions have biases.", _NETWORK, batch_size=128, only_for="step")
