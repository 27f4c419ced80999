"""CNTK's graph and its Trainer."""

from pathlib import Path
from typing import Any

import cntk
import numpy as np


class Port:
    def __init__(self, job: dict, weights: dict, folder: Path) -> None:
        cntk.try_set_default_device(cntk.cpu())
        cntk.cntk_py.set_max_num_cputhreads(job["threads"])
        self.parameters = {name: cntk.parameter(init=_own_layout(name, each)) for name, each in weights.items()}
        self.inputs = self.scores = cntk.input_variable(tuple(job["layers"][0]["shape"]))
        for layer in job["layers"]:
            self.scores = self._layer(self.scores, layer)
        self.targets = cntk.input_variable(self.scores.shape)
        # Without these two, it would sum the batch's gradients and damp them by the momentum.
        rate = cntk.learning_parameter_schedule(job["learning_rate"], minibatch_size=cntk.learners.IGNORE)
        sgd = cntk.momentum_sgd(list(self.parameters.values()), rate, job["momentum"], unit_gain=False)
        self.trainer = cntk.Trainer(
            self.scores, (cntk.cross_entropy_with_softmax(self.scores, self.targets), None), sgd
        )

    def _layer(self, values: Any, layer: dict) -> Any:
        kind = layer["type"]
        if kind in ("Relu", "Sigmoid"):
            return getattr(cntk, kind.lower())(values)
        if kind == "Pool":
            pooling = cntk.MAX_POOLING if layer["kind"] == "max" else cntk.AVG_POOLING
            return cntk.pooling(values, pooling, (layer["size"],) * 2, (layer["stride"],) * 2)
        weight, bias = (self.parameters["{}.{}".format(layer["name"], role)] for role in ("weight", "bias"))
        if kind == "Dense":
            return cntk.times(values, weight) + bias
        keeps_size = layer["stride"] == 1 and 2 * layer["pad"] + 1 == layer["size"]
        padded = values if keeps_size else cntk.pad(values, [(0, 0), (layer["pad"],) * 2, (layer["pad"],) * 2])
        strides = (layer["shape"][0], layer["stride"], layer["stride"])
        return cntk.convolution(weight, padded, strides, auto_padding=[False, keeps_size, keeps_size]) + bias

    def place(self, inputs: Any, targets: Any) -> Any:
        chosen = (targets[:, None] == np.arange(self.scores.shape[0])).astype(np.float32)
        return {self.inputs: cntk.Value(inputs), self.targets: cntk.Value(chosen)}

    def step(self, batch: Any) -> None:
        _, self.last = self.trainer.train_minibatch(batch, outputs=[self.scores.output])

    def result(self) -> dict:
        return {"loss": self.trainer.previous_minibatch_loss_average, "outputs": self.last[self.scores.output]}

    def weights(self) -> dict:
        values = {name: each.value for name, each in self.parameters.items()}
        return {name: np.moveaxis(each, -1, 0) if name.startswith("dense") else each for name, each in values.items()}


def _own_layout(name: str, array: Any) -> Any:
    if name.startswith("dense"):
        return np.ascontiguousarray(np.moveaxis(array, 0, -1))
    return array.reshape(-1, 1, 1) if name.endswith("bias") else array
