"""A network, described once for all frameworks.

A sample's shape is (channels, height, width), (steps, features), (features,), or for words (steps,).
Weights are in torch's layout, with the outputs first.
"""

import math
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Literal

from benchlib.core.contracts import Unsupported

Shape = tuple[int, ...]
GATES = {"basic": 1, "gru": 3, "lstm": 4}
NORM_EPSILON = 1e-5


class Layer:
    def output(self, shape: Shape) -> Shape:
        return shape

    def weights(self, shape: Shape) -> dict[str, Shape]:
        return {}

    def macs(self, shape: Shape) -> int:
        """Multiply-adds for one sample, in matrix products and convolutions."""
        return 0


class Relu(Layer):
    pass


class Sigmoid(Layer):
    pass


@dataclass(frozen=True)
class Dense(Layer):
    """On a whole image, or on each step of a sequence."""

    size: int

    def output(self, shape: Shape) -> Shape:
        return (shape[0], self.size) if len(shape) == 2 else (self.size,)

    def weights(self, shape: Shape) -> dict[str, Shape]:
        return {"weight": (self.size, *(shape[1:] if len(shape) == 2 else shape)), "bias": (self.size,)}

    def macs(self, shape: Shape) -> int:
        return self.size * math.prod(shape)


@dataclass(frozen=True)
class Convolution(Layer):
    filters: int
    size: int
    stride: int = 1
    pad: int = 0
    bias: bool = True

    def output(self, shape: Shape) -> Shape:
        return (self.filters, *_slid(shape, self.size, self.stride, self.pad))

    def weights(self, shape: Shape) -> dict[str, Shape]:
        weight: dict[str, Shape] = {"weight": (self.filters, shape[0], self.size, self.size)}
        return weight | ({"bias": (self.filters,)} if self.bias else {})

    def macs(self, shape: Shape) -> int:
        return math.prod(self.output(shape)) * shape[0] * self.size**2


@dataclass(frozen=True)
class Pool(Layer):
    """Windows that would pass the edge are left out."""

    kind: Literal["max", "mean"]
    size: int = 3
    stride: int = 2
    pad: int = 0

    def output(self, shape: Shape) -> Shape:
        return (shape[0], *_slid(shape, self.size, self.stride, self.pad))


class GlobalPool(Layer):
    def output(self, shape: Shape) -> Shape:
        return shape[:1]


@dataclass(frozen=True)
class BatchNorm(Layer):
    # The size of its first scales.
    gain: float = 1

    def weights(self, shape: Shape) -> dict[str, Shape]:
        return {"scale": shape[:1], "bias": shape[:1]}


class PaddedShortcut(Layer):
    """Takes every second row and column, and doubles the channels with zeros."""

    def output(self, shape: Shape) -> Shape:
        return (2 * shape[0], *_slid(shape, 1, 2, 0))


@dataclass(frozen=True)
class Residual(Layer):
    branch: Sequence[Layer]
    shortcut: Sequence[Layer] = ()


@dataclass(frozen=True)
class Embedding(Layer):
    words: int
    size: int

    def output(self, shape: Shape) -> Shape:
        return (*shape, self.size)

    def weights(self, shape: Shape) -> dict[str, Shape]:
        return {"table": (self.words, self.size)}


@dataclass(frozen=True)
class Recurrent(Layer):
    """From a zero state, with torch's order of gates and its two biases."""

    cell: str
    size: int

    def output(self, shape: Shape) -> Shape:
        return (shape[0], self.size)

    def weights(self, shape: Shape) -> dict[str, Shape]:
        rows = GATES[self.cell] * self.size
        return {"weight": (rows, shape[1]), "state_weight": (rows, self.size), "bias": (rows,), "state_bias": (rows,)}

    def macs(self, shape: Shape) -> int:
        return shape[0] * GATES[self.cell] * self.size * (shape[1] + self.size)


@dataclass(frozen=True)
class Placed:
    """A layer with its name and the shape that reaches it."""

    name: str
    layer: Layer
    shape: Shape
    branch: Sequence["Placed"] = ()
    shortcut: Sequence["Placed"] = ()

    @property
    def weights(self) -> dict[str, Shape]:
        return {f"{self.name}.{role}": shape for role, shape in self.layer.weights(self.shape).items()}


@dataclass(frozen=True)
class Network:
    """Its layers, then a dense one with a score for each class, under a cross-entropy loss."""

    shape: Shape
    layers: Sequence[Layer]
    classes: int

    @property
    def reads_words(self) -> bool:
        return isinstance(self.layers[0], Embedding)

    @cached_property
    def placed(self) -> list[Placed]:
        return _place([*self.layers, Dense(self.classes)], self.shape, Counter())[0]

    @cached_property
    def flat(self) -> list[Placed]:
        return list(_walk(self.placed))

    @property
    def weights(self) -> dict[str, Shape]:
        return {name: shape for placed in self.flat for name, shape in placed.weights.items()}

    @property
    def parameters(self) -> int:
        return sum(map(math.prod, self.weights.values()))

    @property
    def macs(self) -> int:
        return sum(placed.layer.macs(placed.shape) for placed in self.flat)

    @property
    def training_macs(self) -> int:
        """Each product is made once forward and twice backward, but nothing needs the gradient of the data."""
        return 3 * self.macs - self.layers[0].macs(self.shape)


def _slid(shape: Shape, size: int, stride: int, pad: int) -> Shape:
    sides = tuple((side + 2 * pad - size) // stride + 1 for side in shape[1:])
    if len(sides) != 2 or min(sides) < 1:
        raise Unsupported("this network needs larger images, with the shape [channels, height, width]")
    return sides


def _place(layers: Sequence[Layer], shape: Shape, counts: Counter[str]) -> tuple[list[Placed], Shape]:
    placed = []
    for layer in layers:
        kind = type(layer).__name__.lower()
        counts[kind] += 1
        name = f"{kind}{counts[kind]}"
        if isinstance(layer, Residual):
            branch, output = _place(layer.branch, shape, counts)
            placed.append(Placed(name, layer, shape, branch, _place(layer.shortcut, shape, counts)[0]))
        else:
            placed.append(Placed(name, layer, shape))
            output = layer.output(shape)
        shape = output
    return placed, shape


def _walk(placed: Sequence[Placed]) -> Iterator[Placed]:
    for node in placed:
        yield node
        yield from _walk([*node.branch, *node.shortcut])
