"""ParaDNN's generator of residual networks (Wang, Wei and Brooks, 2019)."""

from typing import ClassVar

from benchlib.core.options import Option, choice, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.layers import GlobalPool, Network, Pool, Relu
from benchlib.ml.models._bases import Described, basic_block, bottleneck_block, normalised


class ParaDnnCnn(Described):
    summary = "ParaDNN's convolutional networks: a stem and four groups of blocks, each group twice as wide."
    options: ClassVar = {
        "block": Option(choice("residual", "bottleneck"), "Their kind.", "residual"),
        "blocks": Option(whole(1, 64), "In each group.", 1),
        "filters": Option(whole(1, 4096), "In the first group.", 16),
        "side": Option(whole(1, 8192), "Of the images.", 100),
        "outputs": Option(whole(2, 2**24), "Classes.", 1000),
    }
    smoke_limits: ClassVar = {"blocks": 2, "filters": 16, "side": 100}

    def describe(self, options: Settings) -> Network:
        layers = [*normalised(options["filters"], 7, 2), Relu(), Pool("max", pad=1)]
        for group in range(4):
            for place in range(options["blocks"]):
                width, stride = options["filters"] * 2**group, 2 if group and not place else 1
                if options["block"] == "bottleneck":
                    layers += bottleneck_block(width, stride, projects=not place)
                else:
                    layers += basic_block(width, stride, normalised(width, 1, stride) if stride > 1 else [])
        return Network((3, options["side"], options["side"]), [*layers, GlobalPool()], options["outputs"])


COMPONENT = ParaDnnCnn()
