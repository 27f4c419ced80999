"""DLBench's AlexNet for CIFAR-10 (Shi et al., 2016)."""

from benchlib.core.settings import Settings
from benchlib.ml.contracts.layers import Convolution, Network, Pool, Relu
from benchlib.ml.models._bases import Described


class AlexNetR(Described):
    summary = "DLBench's AlexNet-R: three convolutions with pools, for CIFAR-10."
    usual_batch_size = 1024

    def describe(self, options: Settings) -> Network:
        layers = [Convolution(32, 5, pad=2), Relu(), Pool("max")] * 2
        return Network((3, 32, 32), [*layers, Convolution(64, 5, pad=2), Relu(), Pool("mean")], 10)


COMPONENT = AlexNetR()
