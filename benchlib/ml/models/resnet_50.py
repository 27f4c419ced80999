"""ResNet-50 (He et al., 2015), with torchvision's place for the stride."""

from benchlib.core.settings import Settings
from benchlib.ml.contracts.layers import GlobalPool, Network, Pool, Relu
from benchlib.ml.models._bases import Described, bottleneck_block, normalised


class ResNet50(Described):
    summary = "DLBench's ResNet-50, which is torchvision's."
    usual_batch_size = 16

    def describe(self, options: Settings) -> Network:
        layers = [*normalised(64, 7, 2), Relu(), Pool("max", pad=1)]
        for width, blocks in ((64, 3), (128, 4), (256, 6), (512, 3)):
            layers += bottleneck_block(width, 1 if width == 64 else 2, projects=True)
            layers += bottleneck_block(width, 1, projects=False) * (blocks - 1)
        return Network((3, 224, 224), [*layers, GlobalPool()], 1000)


COMPONENT = ResNet50()
