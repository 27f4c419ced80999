"""ResNet-50 (He et al., 2015), with torchvision's place for the stride."""

from benchlib.ml.contracts.layers import GlobalPool, Network, Pool, Relu
from benchlib.ml.models._bases import Fixed, bottleneck_block, normalised

_layers = [*normalised(64, 7, 2), Relu(), Pool("max", pad=1)]
for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
    _layers += bottleneck_block(width, 1 if width == 64 else 2, projects=True)
    _layers += bottleneck_block(width, 1, projects=False) * (blocks - 1)
_NETWORK = Network((3, 224, 224), [*_layers, GlobalPool()], 1000)

COMPONENT = Fixed("DLBench's ResNet-50, which is torchvision's.", _NETWORK, batch_size=16)
