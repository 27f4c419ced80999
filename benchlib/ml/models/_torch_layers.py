"""A described network as torch.nn's own modules."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from benchlib.ml.contracts import layers
from benchlib.ml.contracts.layers import Network, Placed
from benchlib.ml.models._networks import PaddedShortcut

CELLS: dict[str, type[nn.RNNBase]] = {"basic": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}


class _DenseOnImage(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.flatten(1))


class _GlobalPool(nn.AdaptiveAvgPool2d):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs).flatten(1)


class _Residual(nn.Module):
    def __init__(self, placed: Placed) -> None:
        super().__init__()
        self.branch, self.shortcut = _sequence(placed.branch), _sequence(placed.shortcut)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.Tensor.add_(self.branch(inputs), self.shortcut(inputs))


class _Recurrent(nn.Module):
    def __init__(self, cell: str, inputs: int, size: int) -> None:
        super().__init__()
        self.cell = CELLS[cell](inputs, size, batch_first=True)  # type: ignore[call-arg, arg-type]

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.cell(inputs)[0]
        return outputs


def torch_module(network: Network) -> nn.Module:
    """Its parameters come in the order of the network's weights."""
    return _sequence(network.placed)


def _sequence(placed: Sequence[Placed]) -> nn.Module:
    return nn.Sequential(OrderedDict((node.name, _module(node)) for node in placed))


def _module(placed: Placed) -> nn.Module:
    match placed.layer, placed.shape:
        case layers.Dense(size), (_, _, _) as shape:
            return _DenseOnImage(math.prod(shape), size)
        case layers.Dense(size), shape:
            return nn.Linear(shape[-1], size)
        case layers.Convolution(filters, size, stride, pad, bias), shape:
            return nn.Conv2d(shape[0], filters, size, stride, pad, bias=bias)
        case layers.Pool(kind, size, stride, pad), _:
            return (nn.MaxPool2d if kind == "max" else nn.AvgPool2d)(size, stride, pad)
        case layers.BatchNorm(), shape:
            return nn.BatchNorm2d(shape[0], layers.NORM_EPSILON)
        case layers.Embedding(words, size), _:
            return nn.Embedding(words, size)
        case layers.Recurrent(cell, size), shape:
            return _Recurrent(cell, shape[1], size)
        case layers.Residual(), _:
            return _Residual(placed)
    plain = {
        layers.Relu: nn.ReLU(inplace=True),
        layers.Sigmoid: nn.Sigmoid(),
        layers.GlobalPool: _GlobalPool(1),
        layers.PaddedShortcut: PaddedShortcut(),
    }
    return plain[type(placed.layer)]
