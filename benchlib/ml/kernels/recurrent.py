"""One recurrent layer over a sequence, in DeepBench's terms."""

from typing import Any, ClassVar

from benchlib.core.options import Option, choice, extent
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Kernel, Operation
from benchlib.ml.contracts.layers import GATES


class Recurrent(Kernel):
    summary = "A recurrent layer whose inputs are as wide as its state."
    directions = ("forward", "backward")
    options: ClassVar = {
        "cell": Option(choice(*GATES, vanilla="basic", rnn="basic"), "Its kind; a basic one has a tanh.", "lstm"),
        "hidden": extent("The size of its state."),
        "batch": extent("Sequences."),
        "steps": extent("In each."),
    }
    smoke_limits: ClassVar = {"hidden": 64, "batch": 4, "steps": 8}

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        import torch

        cell, hidden, batch, steps = (options[name] for name in self.options)
        layer = {"basic": torch.rnn_tanh, "gru": torch.gru, "lstm": torch.lstm}[cell]

        def function(inputs: Any, *weights: Any) -> Any:
            zeros = inputs.new_zeros(1, batch, hidden)
            state = (zeros, zeros) if cell == "lstm" else zeros
            # What nn.LSTM and its kin call: with biases, one layer, no dropout, one way, steps first.
            return layer(inputs, state, weights, True, 1, 0.0, inputs.requires_grad, False, False)[0]  # type: ignore[operator]

        rows = GATES[cell] * hidden
        shapes = [(steps, batch, hidden), (rows, hidden), (rows, hidden), (rows,), (rows,)]
        gradients = range(len(shapes)) if direction == "backward" else ()
        flops = 4 * rows * hidden * batch * steps * (2 if gradients else 1)
        spreads = [1, *[(3 * hidden) ** -0.5] * 4]
        copies = f"includes torch's copy of {'the saved state' if gradients else 'the weights'} for cuDNN in each call"
        return Operation(function, shapes, flops, spreads=spreads, gradients=gradients, gpu_caveats=[copies])


COMPONENT = Recurrent()
