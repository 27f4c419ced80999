"""A described network as a function of its weights, for frameworks that bring only operators.

Images have their channels last here, which is these frameworks' own layout.
"""

import re
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from benchlib.core.clock import time
from benchlib.ml.contracts import layers
from benchlib.ml.contracts.compute import CHECKED_SAMPLES, Job, Trainer
from benchlib.ml.contracts.layers import Placed, Shape

Weights = Mapping[str, Any]
_TO_CHANNELS_LAST = {2: (1, 0), 4: (2, 3, 1, 0)}


class Port(ABC):
    """A framework's operators, and the network in their terms."""

    # Has `relu`, `sigmoid` and `tanh`.
    nn: Any
    # Has `reshape`, `split`, `pad` and `zeros`, as NumPy does.
    arrays: Any
    # A context that names the operators made inside it, and the function that gives values another dtype.
    scope: Any
    cast: Any

    def __init__(self, job: Job) -> None:
        assert job.network
        self.network, self.trains, self.precision = job.network, job.trains, job.settings["precision"]

    @abstractmethod
    def dense(self, inputs: Any, weight: Any, bias: Any) -> Any: ...

    @abstractmethod
    def convolution(self, inputs: Any, layer: layers.Convolution, weight: Any, bias: Any = None) -> Any: ...

    @abstractmethod
    def pool(self, inputs: Any, layer: layers.Pool) -> Any: ...

    @abstractmethod
    def global_pool(self, inputs: Any) -> Any: ...

    @abstractmethod
    def batch_norm(self, inputs: Any, scale: Any, bias: Any) -> Any:
        """Outside training, with the running statistics of a new network: mean 0 and variance 1."""

    @abstractmethod
    def embedding(self, words: Any, table: Any) -> Any: ...

    @abstractmethod
    def scan(self, advance: Any, state: Any, inputs: Any) -> Any:
        """Along the second axis. `advance` takes a state and a step's inputs, and gives a state and its outputs."""

    @abstractmethod
    def cross_entropy(self, scores: Any, targets: Any) -> Any:
        """Its mean."""

    def loss(self, weights: Weights, inputs: Any, targets: Any) -> tuple[Any, Any]:
        """With the first samples' scores. Weights stay float32, and products are made in `precision`."""
        inputs = inputs if self.network.reads_words else self.cast(inputs, self.precision)
        scores = self._through(self.network.placed, weights, inputs)
        with self.scope("loss"):
            scores = self.cast(scores, "float32")
            return self.cross_entropy(scores, targets), scores[:CHECKED_SAMPLES]

    def _through(self, placed: Sequence[Placed], weights: Weights, values: Any) -> Any:
        for node in placed:
            with self.scope(node.name):
                own = [weights[name] for name in node.weights]
                if isinstance(node.layer, layers.Residual):
                    values = self._through(node.branch, weights, values) + self._through(node.shortcut, weights, values)
                elif isinstance(node.layer, layers.BatchNorm):
                    values = self.batch_norm(values, *own)
                else:
                    values = self._apply(node, values, [self.cast(weight, self.precision) for weight in own])
        return values

    def _apply(self, placed: Placed, values: Any, own: list[Any]) -> Any:
        match layer := placed.layer:
            case layers.Dense():
                flat = self.arrays.reshape(values, (values.shape[0], -1)) if len(placed.shape) == 3 else values
                return self.dense(flat, *own)
            case layers.Convolution():
                return self.convolution(values, layer, *own)
            case layers.Pool():
                return self.pool(values, layer)
            case layers.PaddedShortcut():
                return self.arrays.pad(values[:, ::2, ::2], [(0, 0)] * 3 + [(0, placed.shape[0])])
            case layers.Embedding():
                return self.embedding(values, *own)
            case layers.Recurrent():
                return self._recurrent(values, layer, *own)
        plain = {layers.Relu: self.nn.relu, layers.Sigmoid: self.nn.sigmoid, layers.GlobalPool: self.global_pool}
        return plain[type(layer)](values)

    def _recurrent(self, inputs: Any, layer: layers.Recurrent, *own: Any) -> Any:
        weight, state_weight, bias, state_bias = own
        sigmoid, tanh, split = self.nn.sigmoid, self.nn.tanh, self.arrays.split

        def advance(state: tuple[Any, Any], given: Any) -> tuple[tuple[Any, Any], Any]:
            hidden, memory = state
            recalled = self.dense(hidden, state_weight, state_bias)
            if layer.cell == "lstm":
                admit, keep, new, show = split(given + recalled, 4, 1)
                memory = sigmoid(keep) * memory + sigmoid(admit) * tanh(new)
                hidden = sigmoid(show) * tanh(memory)
            elif layer.cell == "gru":
                ours, theirs = split(given, 3, 1), split(recalled, 3, 1)
                new = tanh(ours[2] + sigmoid(ours[0] + theirs[0]) * theirs[2])
                hidden = new + sigmoid(ours[1] + theirs[1]) * (hidden - new)
            else:
                hidden = tanh(given + recalled)
            return (hidden, memory), hidden

        zeros = self.arrays.zeros((inputs.shape[0], layer.size), inputs.dtype)
        # The inputs of all steps are projected in one product, as torch's own layers do.
        return self.scan(advance, (zeros, zeros), self.dense(inputs, weight, bias))

    def own_layout(self, weights: Iterator[Any]) -> Iterator[tuple[str, Any]]:
        for (name, shape), array in zip(self.network.weights.items(), weights, strict=True):
            array = np.ascontiguousarray(array.transpose(_order(name, shape)))
            yield name, array.reshape(-1, shape[0]) if name.startswith("dense") and len(shape) == 4 else array


class PortTrainer(Trainer):
    """It trains a Port by SGD with momentum."""

    _job: Job
    _port: Port
    _weights: dict[str, Any]
    _velocities: dict[str, Any]
    _last: Any = None

    @abstractmethod
    def _in_phases(self) -> Callable[[Any], Iterator[None]]:
        """A step that yields before each phase and after the last. It waits for whatever `wait` does not cover."""

    @abstractmethod
    def _activations(self, batch: Any) -> Iterable[Any]:
        """The arrays that the forward pass keeps for the backward one."""

    def result(self) -> tuple[Any, Any]:
        return float(self._last[0]), np.array(self._last[1])

    def weights(self) -> Iterator[Any]:
        for name, shape in self._port.network.weights.items():
            order = _order(name, shape)
            yield np.asarray(self._weights[name]).reshape([shape[axis] for axis in order]).transpose(np.argsort(order))

    def phases(self, batch: Any, steps: int) -> Sequence[float]:
        step = self._in_phases()
        laps = [np.diff([self._now() for _ in step(batch)]) for _ in range(1 + steps)]
        return list(np.sum(laps[1:], 0))  # the first lap compiles

    def _now(self) -> float:
        self.wait()
        return time.perf_counter()

    def memory(self, batch: Any) -> dict[str, int]:
        parts: dict[str, Iterable[Any]] = {"weights": self._weights.values()}
        if self._job.trains:
            parts |= {"gradient": parts["weights"], "optimizer": self._velocities.values()}
            parts["activation"] = self._activations(batch)
        return {part: sum(map(self._bytes, arrays)) for part, arrays in parts.items()}

    @abstractmethod
    def _bytes(self, array: Any) -> int: ...


def _order(name: str, shape: Shape) -> Sequence[int]:
    return range(len(shape)) if name.endswith(("table", "bias", "scale")) else _TO_CHANNELS_LAST[len(shape)]


def channels_last(inputs: Any) -> Any:
    return np.ascontiguousarray(inputs.transpose(0, 2, 3, 1)) if inputs.ndim == 4 else inputs


def layer_in(scopes: str, job: Job, is_fused: bool = False) -> str:
    """The innermost layer that an operator's scopes name. A product that is fused with a ReLU takes the ReLU's name."""
    assert job.network
    known = ["loss", "update", *(placed.name for placed in job.network.flat)]
    name = next((word for word in reversed(re.findall(r"[a-z]+\d*", scopes)) if word in known), "")
    return known[known.index(name) - 1] if is_fused and name.startswith(("relu", "sigmoid")) else name
