"""Images are decoded to RGB. A model that takes one channel gets them grey."""

from typing import Any

import torch
from torch import Tensor, nn

# ITU-R 601, as Pillow has it.
_RED, _BLUE = 0.299, 0.114


def grey(images: Tensor) -> Tensor:
    """Of a batch in RGB. An image that was grey keeps its values exactly."""
    red, green, blue = images.float().chunk(3, dim=1)
    values = green + _RED * (red - green) + _BLUE * (blue - green)
    return (values if images.is_floating_point() else values.round()).to(images.dtype)


def wants_grey(model: Any, height: int, width: int) -> bool:
    """A layer must suggest it, and a try confirm it, since a model may make its images grey itself."""
    layers = list(model.modules()) if isinstance(model, nn.Module) else []
    if not any(
        (isinstance(layer, nn.Conv2d) and layer.in_channels == 1)
        or (isinstance(layer, nn.Linear) and layer.in_features == height * width)
        for layer in layers
    ):
        return False
    if any(isinstance(layer, nn.Conv2d) and layer.in_channels == 3 for layer in layers):
        return False
    modes, weight = [layer.training for layer in layers], next(model.parameters())
    model.eval()
    try:
        colour, one = (_takes(model, weight.new_zeros(2, channels, height, width)) for channels in (3, 1))
    finally:
        for layer, mode in zip(layers, modes, strict=True):
            layer.training = mode
    return one and not colour


def _takes(model: nn.Module, images: Tensor) -> bool:
    try:
        with torch.no_grad():
            outputs = model(images)
    except Exception:  # if the channels are not the cause, it will fail again on the real images
        return False
    # `view(-1, 784)` takes each channel for an image.
    return not isinstance(outputs, Tensor) or outputs.shape[:1] in ((), (len(images),))
