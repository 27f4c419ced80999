"""MXNet's symbolic API, as DLBench used it."""

from pathlib import Path
from typing import Any

import mxnet as mx


def _layer(values: Any, layer: dict) -> Any:
    kind = layer["type"]
    if kind in ("Relu", "Sigmoid"):
        return mx.sym.Activation(values, act_type=kind.lower())
    if kind == "Dense":
        return mx.sym.FullyConnected(values, num_hidden=layer["size"], name=layer["name"])
    window = {name: (layer[key],) * 2 for name, key in (("kernel", "size"), ("stride", "stride"), ("pad", "pad"))}
    if kind == "Pool":
        return mx.sym.Pooling(values, pool_type="max" if layer["kind"] == "max" else "avg", **window)
    return mx.sym.Convolution(values, num_filter=layer["filters"], name=layer["name"], **window)


class Port:
    def __init__(self, job: dict, weights: dict, folder: Path) -> None:
        scores, size = mx.sym.var("data"), job["batch_size"]
        for layer in job["layers"]:
            scores = _layer(scores, layer)
        loss = -mx.sym.mean(mx.sym.pick(mx.sym.log_softmax(scores), mx.sym.var("label")))
        self.module = mx.mod.Module(
            mx.sym.Group([mx.sym.MakeLoss(loss), mx.sym.BlockGrad(scores)]), label_names=["label"]
        )
        self.module.bind([("data", (size, *job["layers"][0]["shape"]))], [("label", (size,))])
        flat = {
            name: each.reshape(len(each), -1) if "dense" in name and each.ndim > 2 else each
            for name, each in weights.items()
        }
        self.module.set_params({name.replace(".", "_"): mx.nd.array(each) for name, each in flat.items()}, {})
        sgd = mx.optimizer.SGD(learning_rate=job["learning_rate"], momentum=job["momentum"])
        self.module.init_optimizer(kvstore=None, optimizer=sgd)

    def place(self, inputs: Any, targets: Any) -> Any:
        return mx.io.DataBatch([mx.nd.array(inputs)], [mx.nd.array(targets)])

    def step(self, batch: Any) -> None:
        self.module.forward_backward(batch)
        self.module.update()
        mx.nd.waitall()  # its calls only queue their work

    def result(self) -> dict:
        loss, outputs = (each.asnumpy() for each in self.module.get_outputs())
        return {"loss": loss.item(), "outputs": outputs}

    def weights(self) -> dict:
        return {name.replace("_", "."): each.asnumpy() for name, each in self.module.get_params()[0].items()}
