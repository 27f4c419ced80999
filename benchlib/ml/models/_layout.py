"""`memory_format`: the order in which a model's images and filters lie in memory. None leaves them as they come."""

import torch
from torch import Tensor, nn

_FORMATS = {
    "contiguous": dict.fromkeys((4, 5), torch.contiguous_format),
    "channels_last": {4: torch.channels_last, 5: torch.channels_last_3d},
}


def laid_out(values: Tensor, name: str | None) -> Tensor:
    if name and (order := _FORMATS[name].get(values.dim())):
        return values.to(memory_format=order)
    return values


def lay_out(module: nn.Module, name: str | None) -> None:
    """`module.to` would fail on a model that has filters of both two and three dimensions."""
    for tensor in [*module.parameters(), *module.buffers()] if name else ():
        if tensor.dim() in _FORMATS["channels_last"]:
            tensor.data = laid_out(tensor.data, name)


def layout_caveats(module: nn.Module, name: str | None) -> list[str]:
    if name != "channels_last" or any(weight.dim() in _FORMATS[name] for weight in module.parameters()):
        return []
    return ["has no convolution over images, so `memory_format` reordered none of its weights"]
