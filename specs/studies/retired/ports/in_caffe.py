"""Caffe's layers and its SGD solver."""

import os
from pathlib import Path
from typing import Any

os.environ["GLOG_minloglevel"] = "2"  # noqa: SIM112
import caffe
from caffe import layers

_ROLES = ("weight", "bias")


def _layer(values: Any, layer: dict, batch_size: int) -> Any:
    kind = layer["type"]
    if kind in ("Relu", "Sigmoid"):
        return (layers.ReLU if kind == "Relu" else layers.Sigmoid)(values, in_place=True)
    if kind == "Dense":
        return layers.InnerProduct(values, num_output=layer["size"])
    window = {"kernel_size": layer["size"], "stride": layer["stride"], "pad": layer["pad"]}
    if kind == "Convolution":
        return layers.Convolution(values, num_output=layer["filters"], **window)
    pooled = layers.Pooling(
        values, pool=getattr(caffe.params.Pooling, "MAX" if layer["kind"] == "max" else "AVE"), **window
    )
    if not (layer["shape"][1] + 2 * layer["pad"] - layer["size"]) % layer["stride"]:
        return pooled
    # Caffe keeps a last window that passes the edge, and the other tools do not.
    return layers.Crop(pooled, layers.Input(shape={"dim": [batch_size, *layer["output"]]}), axis=2)


class Port:
    def __init__(self, job: dict, weights: dict, folder: Path) -> None:
        net, size = caffe.NetSpec(), job["batch_size"]
        net.data = values = layers.Input(shape={"dim": [size, *job["layers"][0]["shape"]]})
        net.label = layers.Input(shape={"dim": [size]})
        for layer in job["layers"]:
            net[layer["name"]] = values = _layer(values, layer, size)
        net.loss = layers.SoftmaxWithLoss(values, net.label)
        recipe = 'base_lr: {learning_rate} momentum: {momentum} lr_policy: "fixed" solver_mode: CPU'.format(**job)
        (folder / "solver.prototxt").write_text(f"net_param {{ {net.to_proto()} }} {recipe}")
        self.solver, self.last = caffe.SGDSolver(str(folder / "solver.prototxt")), job["layers"][-1]["name"]
        for name, array in self.weights().items():
            array[...] = weights[name].reshape(array.shape)

    def place(self, inputs: Any, targets: Any) -> Any:
        return {"data": inputs, "label": targets}

    def step(self, batch: Any) -> None:
        for name, values in batch.items():
            self.solver.net.blobs[name].data[...] = values
        self.solver.step(1)

    def result(self) -> dict:
        return {"loss": self.solver.net.blobs["loss"].data, "outputs": self.solver.net.blobs[self.last].data}

    def weights(self) -> dict:
        held = self.solver.net.params.items()
        return {f"{name}.{role}": blob.data for name, blobs in held for role, blob in zip(_ROLES, blobs)}
