"""What the built-in models share: those described as layers, the small classifiers, and the workloads."""

from abc import abstractmethod
from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from benchlib.core.contracts import Unsupported
from benchlib.core.settings import Settings
from benchlib.ml.contracts.layers import BatchNorm, Convolution, Layer, Network, Relu, Residual
from benchlib.ml.contracts.loading import Model, Purpose

# A branch starts small, so that a deep network's gradients do not magnify rounding, and ports can be compared.
_BRANCH_GAIN = 0.1


class Described(Model):
    """It is described as layers, and so runs in every framework."""

    @abstractmethod
    def describe(self, options: Settings) -> Network: ...

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.ml.models._networks import torch_module

        if not purpose.side:
            raise Unsupported("this model needs to know its images' size; set `image_size`")
        shape = (3, purpose.side, purpose.side)
        return torch_module(replace(self.describe(options), shape=shape, classes=purpose.classes))


class Fixed(Described):
    """A described network that has no options."""

    def __init__(self, summary: str, network: Network, batch_size: int = 64, only_for: str | None = None) -> None:
        self.summary, self._network, self.usual_batch_size, self.only_for = summary, network, batch_size, only_for

    def describe(self, options: Settings) -> Network:
        return self._network


def normalised(filters: int, size: int, stride: int = 1, gain: float = 1, bias: bool = False) -> list[Layer]:
    return [Convolution(filters, size, stride, size // 2, bias), BatchNorm(gain)]


def basic_block(width: int, stride: int, shortcut: list[Layer], bias: bool = False) -> list[Layer]:
    branch = [*normalised(width, 3, stride, bias=bias), Relu(), *normalised(width, 3, gain=_BRANCH_GAIN, bias=bias)]
    return [Residual(branch, shortcut), Relu()]


def bottleneck_block(width: int, stride: int, projects: bool) -> list[Layer]:
    narrow = [*normalised(width, 1), Relu(), *normalised(width, 3, stride), Relu()]
    shortcut = normalised(4 * width, 1, stride) if projects else []
    return [Residual([*narrow, *normalised(4 * width, 1, gain=_BRANCH_GAIN)], shortcut), Relu()]


class Classifier(Model):
    """For small images."""

    def usual_purpose(self, options: Settings) -> Purpose:
        return Purpose(classes=10, side=32)


class SmallResNet(Classifier):
    has_stochastic_depth = True

    def __init__(self, summary: str, blocks: int, has_bottlenecks: bool = False) -> None:
        """Each of its three stages has so many blocks."""
        self.summary, self.blocks, self.has_bottlenecks = summary, blocks, has_bottlenecks

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.ml.models._networks import basic_resnet, bottleneck_resnet

        make = bottleneck_resnet if self.has_bottlenecks else basic_resnet
        return make(self.blocks, purpose.classes, purpose.stochastic_depth)


class Workload(Model):
    """Its module makes a batch with `batch(size)`, and from a batch's parts gives its loss and its outputs."""

    only_for = "step"

    def __init__(self, summary: str, network: str, batch_size: int = 64, libraries: Sequence[str] = ()) -> None:
        """`network` names its module's class in _workload_networks.py."""
        self.summary, self.network, self.usual_batch_size, self.libraries = summary, network, batch_size, libraries

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.ml.models import _workload_networks

        return getattr(_workload_networks, self.network)()
