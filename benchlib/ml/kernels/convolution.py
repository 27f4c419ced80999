"""A two-dimensional convolution and its gradients, in DeepBench's terms."""

import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import ClassVar

from benchlib.core.options import Option, extent, whole
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Kernel, Operation

_GRADIENTS = {"forward": [], "backward": [0, 1], "input-gradient": [0], "weight-gradient": [1]}


class Convolution(Kernel):
    summary = "k filters over n images of c channels."
    directions = tuple(_GRADIENTS)
    options: ClassVar = {
        "w": extent("The images' width."),
        "h": extent("Their height."),
        "c": extent("Their channels."),
        "n": extent("Images."),
        "k": extent("Filters."),
        "filter_w": Option(whole(1), "A filter's width.", 3),
        "filter_h": Option(whole(1), "Its height.", 3),
        "pad": Option(whole(0), "Zeros on each side.", 0),
        "stride": Option(whole(1), "In both directions.", 1),
    }
    smoke_limits: ClassVar = {"n": 1, "c": 8, "k": 8}

    def review(self, options: Settings, folder: Path) -> Iterator[tuple[str, str]]:
        for side in "wh":
            if options[f"filter_{side}"] > options[side] + 2 * options["pad"]:
                yield side, f"the filter is larger than the padded image; raise `{side}` or `pad`"

    def build(self, options: Settings, direction: str, ranks: int) -> Operation:
        import torch

        pad, stride, gradients = options["pad"], options["stride"], _GRADIENTS[direction]
        images = tuple(options[name] for name in "nchw")
        filters = tuple(options[name] for name in ("k", "c", "filter_h", "filter_w"))
        places = math.prod((options[side] + 2 * pad - options[f"filter_{side}"]) // stride + 1 for side in "hw")
        flops = 2 * options["n"] * places * math.prod(filters) * max(len(gradients), 1)
        function = partial(torch.nn.functional.conv2d, stride=stride, padding=pad)
        spreads = [1, math.prod(filters[1:]) ** -0.5]
        unread = gradients if len(gradients) == 1 else ()  # a factor's gradient needs only the other factor
        return Operation(function, [images, filters], flops, spreads=spreads, gradients=gradients, unread=unread)


COMPONENT = Convolution()
