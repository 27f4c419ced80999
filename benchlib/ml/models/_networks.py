"""The built-in networks as torch modules. Only `build` imports this, because it needs torch."""

import math
from collections import OrderedDict
from collections.abc import Sequence

import torch
from torch import Tensor, nn

from benchlib.ml.contracts import layers
from benchlib.ml.contracts.layers import Network, Placed

_STAGE_WIDTHS = (16, 32, 64)
_CELLS: dict[str, type[nn.RNNBase]] = {"basic": nn.RNN, "gru": nn.GRU, "lstm": nn.LSTM}


def _convolution(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    layer = nn.Conv2d(inputs, outputs, size, stride, size // 2, bias=False)
    nn.init.kaiming_normal_(layer.weight, mode="fan_out", nonlinearity="relu")
    return layer


def _activation(width: int) -> list[nn.Module]:
    return [nn.BatchNorm2d(width), nn.ReLU()]


def _layer(inputs: int, outputs: int, size: int = 3, stride: int = 1) -> nn.Module:
    return nn.Sequential(_convolution(inputs, outputs, size, stride), *_activation(outputs))


class _Residual(nn.Module):
    """With stochastic depth (Huang et al., 2016), training skips the branch for a whole batch, and so saves time."""

    def __init__(self, branch: nn.Module, shortcut: nn.Module | None = None, skip_chance: float = 0) -> None:
        super().__init__()
        self.branch, self.shortcut, self.skip_chance = branch, shortcut or nn.Identity(), skip_chance

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        outputs: torch.Tensor = self.shortcut(inputs)
        if not (self.training and self.skip_chance):
            return outputs.add(self.branch(inputs))
        if torch.rand(()) < self.skip_chance:
            return outputs
        return outputs.add(self.branch(inputs), alpha=1 / (1 - self.skip_chance))


class PaddedShortcut(nn.Module):
    """Halves the side and doubles the channels, with no weights."""

    def forward(self, inputs: torch.Tensor) -> torch.Tensor:
        return nn.functional.pad(inputs[:, :, ::2, ::2], (0, 0, 0, 0, 0, inputs.shape[1]))


class _Scaled(nn.Module):
    def forward(self, logits: torch.Tensor) -> torch.Tensor:
        return logits / 8


def _stages(blocks: int, stochastic_depth: float) -> list[tuple[int, int, float]]:
    """Each block's width, stride and chance of being skipped, which grows with depth."""
    shapes = [(width, 2 if width > 16 and not block else 1) for width in _STAGE_WIDTHS for block in range(blocks)]
    return [(*shape, stochastic_depth * place / len(shapes)) for place, shape in enumerate(shapes, 1)]


def _head(width: int, classes: int) -> list[nn.Module]:
    return [nn.AdaptiveAvgPool2d(1), nn.Flatten(), nn.Linear(width, classes)]


def basic_resnet(blocks: int, classes: int, stochastic_depth: float) -> nn.Module:
    layers = [_layer(3, 16)]
    for width, stride, skip_chance in _stages(blocks, stochastic_depth):
        first = _layer(width // stride, width, stride=stride)
        branch = nn.Sequential(first, _convolution(width, width), nn.BatchNorm2d(width))
        layers += [_Residual(branch, PaddedShortcut() if stride > 1 else None, skip_chance), nn.ReLU()]
    return nn.Sequential(*layers, *_head(64, classes))


def bottleneck_resnet(blocks: int, classes: int, stochastic_depth: float) -> nn.Module:
    layers, inputs = [_convolution(3, 16)], 16
    for width, stride, skip_chance in _stages(blocks, stochastic_depth):
        narrow = [_layer(inputs, width, 1), _layer(width, width, stride=stride)]
        branch = [*narrow, _convolution(width, 4 * width, 1)]
        if inputs == 4 * width:
            layers.append(_Residual(nn.Sequential(*_activation(inputs), *branch), None, skip_chance))
        else:  # a projection shares the branch's activation
            projection = _convolution(inputs, 4 * width, 1, stride)
            layers += [*_activation(inputs), _Residual(nn.Sequential(*branch), projection, skip_chance)]
        inputs = 4 * width
    return nn.Sequential(*layers, *_activation(inputs), *_head(inputs, classes))


def resnet9(classes: int) -> nn.Module:
    layers = [_layer(3, 64)]
    for width in (128, 256, 512):
        layers += [_layer(width // 2, width), nn.MaxPool2d(2, ceil_mode=True)]
        layers += [] if width == 256 else [_Residual(nn.Sequential(_layer(width, width), _layer(width, width)))]
    return nn.Sequential(*layers, nn.AdaptiveMaxPool2d(1), nn.Flatten(), nn.Linear(512, classes, bias=False), _Scaled())


def convnet(classes: int, side: int) -> nn.Module:
    pool, features = nn.MaxPool2d(2, ceil_mode=True), 32 * (-(-side // 4)) ** 2
    dense = [nn.Flatten(), nn.Linear(features, 128), nn.ReLU(), nn.Linear(128, classes)]
    return nn.Sequential(_layer(3, 16), pool, _layer(16, 32), pool, *dense)


class _DenseOnImage(nn.Linear):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs.flatten(1))


class _GlobalPool(nn.AdaptiveAvgPool2d):
    def forward(self, inputs: Tensor) -> Tensor:
        return super().forward(inputs).flatten(1)


class _PlacedResidual(nn.Module):
    def __init__(self, placed: Placed) -> None:
        super().__init__()
        self.branch, self.shortcut = _sequence(placed.branch), _sequence(placed.shortcut)

    def forward(self, inputs: Tensor) -> Tensor:
        return torch.Tensor.add_(self.branch(inputs), self.shortcut(inputs))


class _Recurrent(nn.Module):
    def __init__(self, cell: str, inputs: int, size: int) -> None:
        super().__init__()
        self.cell = _CELLS[cell](inputs, size, batch_first=True)  # type: ignore[call-arg, arg-type]

    def forward(self, inputs: Tensor) -> Tensor:
        outputs: Tensor = self.cell(inputs)[0]
        return outputs


def torch_module(network: Network) -> nn.Module:
    """A described network as torch.nn's own modules. Its parameters come in the order of the network's weights."""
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
            return _PlacedResidual(placed)
    plain = {
        layers.Relu: nn.ReLU(inplace=True),
        layers.Sigmoid: nn.Sigmoid(),
        layers.GlobalPool: _GlobalPool(1),
        layers.PaddedShortcut: PaddedShortcut(),
    }
    return plain[type(placed.layer)]
