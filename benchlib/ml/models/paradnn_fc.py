"""ParaDNN's generator of fully connected networks (Wang, Wei and Brooks, 2019)."""

from typing import ClassVar

from benchlib.core.options import Option, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.layers import Dense, Network, Relu
from benchlib.ml.models._bases import Described


class ParaDnnFc(Described):
    summary = "ParaDNN's fully connected networks: equal layers, each with a ReLU."
    options: ClassVar = {
        "layers": Option(whole(1, 1024), "Hidden layers.", 4),
        "nodes": Option(whole(1, 2**20), "In each.", 512),
        "inputs": Option(whole(1, 2**24), "Features of a sample.", 2000),
        "outputs": Option(whole(2, 2**24), "Classes.", 1000),
    }
    smoke_limits: ClassVar = {"layers": 4, "nodes": 512}

    def describe(self, options: Settings) -> Network:
        return Network((options["inputs"],), [Dense(options["nodes"]), Relu()] * options["layers"], options["outputs"])


COMPONENT = ParaDnnFc()
