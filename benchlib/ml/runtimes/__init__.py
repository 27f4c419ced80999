"""Inference runtimes. Each module defines COMPONENT, a Runtime, and imports its libraries only in convert()."""

from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any, ClassVar, NamedTuple

from benchlib.core.contracts import Component
from benchlib.core.settings import Settings
from benchlib.core.tasks import Outcome

_CANDIDATES = 8


class Serving(NamedTuple):
    """What a model is converted for. `inputs` makes a batch on the host from the numbers of some of the `items`.

    A batch is a tensor, or a tuple of tensors.
    """

    inputs: Callable[[Sequence[int]], Any]
    items: int
    # Whether the items are sequences, whose length is a batch's last dimension and varies.
    are_sequences: bool
    settings: Settings
    outcome: Outcome
    threads: int
    # For the files that converting makes. The configuration's later trials, with the same weights, may find them there.
    folder: Path

    def example(self) -> Any:
        """Two items of some length, because an exporter takes a dimension of 1 for a constant."""

        def size(index: int) -> int:
            inputs = self.inputs([index])
            return int((inputs[0] if isinstance(inputs, tuple) else inputs).numel())

        return self.inputs([max(range(min(self.items, _CANDIDATES)), key=size)] * 2)


class Runtime(Component):
    # How far its outputs may lie from eager float32, as a share of their length. A lower precision allows more.
    tolerance: float = 1e-3
    only_float32_on_cpu: ClassVar[bool] = False
    # Whether torch does the work. If so, benchlib turns gradients off and moves each batch to the device and back.
    uses_torch: ClassVar[bool] = True
    # Whether a new shape of input may make it compile again. If so, the warm-up shows it every shape.
    compiles: ClassVar[bool] = False

    def convert(self, model: Any, serving: Serving) -> Any:
        """Make a function from a batch to the outputs. The torch module is on its device and in its precision."""
        return model
