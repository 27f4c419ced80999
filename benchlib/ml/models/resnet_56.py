"""DLBench's ResNet-56 for CIFAR-10 (Shi et al., 2016)."""

from benchlib.core.settings import Settings
from benchlib.ml.contracts.layers import GlobalPool, Network, PaddedShortcut, Relu
from benchlib.ml.models._bases import Described, basic_block, normalised


class DlbenchResNet56(Described):
    summary = "DLBench's ResNet-56, whose convolutions have biases."
    usual_batch_size = 128
    only_for = "step"

    def describe(self, options: Settings) -> Network:
        layers = [*normalised(16, 3, bias=True), Relu(), *basic_block(16, 1, [], bias=True) * 9]
        for width in (32, 64):
            layers += basic_block(width, 2, [PaddedShortcut()], bias=True) + basic_block(width, 1, [], bias=True) * 8
        return Network((3, 32, 32), [*layers, GlobalPool()], 10)


COMPONENT = DlbenchResNet56()
