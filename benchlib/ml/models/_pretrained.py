"""Fitting a transformers classifier to benchlib's images."""

from typing import Any

import torch
from PIL import Image

from benchlib.core.contracts import Unsupported
from benchlib.ml.contracts.loading import ImageTransform

# The first two give each channel's scale and shift, and the last the channels' order.
_COLOURS = ((0, 0, 0), (255, 255, 255), (51, 102, 204))
_SIDE = 224


class ImageLogits(torch.nn.Module):
    """Takes RGB images with ImageNet's normalisation, and gives the model the values that its processor would."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, model: Any, processor: Any) -> None:
        super().__init__()
        self.model = model
        black, white, mixed = (_processed(colour, processor) for colour in _COLOURS)
        found, given = (mixed - black) / (white - black), torch.tensor(_COLOURS[-1]) / 255
        self._is_bgr = torch.allclose(found, given.flip(0), atol=1e-3)
        if not (self._is_bgr or torch.allclose(found, given, atol=1e-3)):
            raise _unfit(processor)
        mean, deviation = (
            torch.tensor(rgb[:: -1 if self._is_bgr else 1]) for rgb in (ImageTransform.MEAN, ImageTransform.DEVIATION)
        )
        self.register_buffer("scale", (deviation * (white - black)).view(-1, 1, 1), persistent=False)
        self.register_buffer("shift", (black + mean * (white - black)).view(-1, 1, 1), persistent=False)

    def forward(self, images: torch.Tensor) -> Any:
        return self.model(pixel_values=(images.flip(1) if self._is_bgr else images) * self.scale + self.shift).logits


def _processed(colour: tuple[int, int, int], processor: Any) -> torch.Tensor:
    """Processors have options of their own, and some ignore the common ones, so only trying them tells."""
    pixels = processor(Image.new("RGB", (_SIDE, _SIDE), colour), return_tensors="pt").get("pixel_values")
    if pixels is None or pixels.dim() != 4 or pixels.shape[1] != len(colour):
        raise _unfit(processor)
    return torch.as_tensor(pixels[0, :, pixels.shape[2] // 2, pixels.shape[3] // 2]).float()


def _unfit(processor: Any) -> Unsupported:
    name = type(processor).__name__
    return Unsupported(f"{name} does more than scale RGB or BGR values; name your own model as file.py:name")
