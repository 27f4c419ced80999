"""Fitting a transformers classifier to benchlib's images."""

from collections.abc import Sequence
from typing import Any

import torch

from benchlib.core.loading import Steps


class ImageLogits(torch.nn.Module):
    """Takes images with ImageNet's normalisation, and gives the model the one that it was trained with."""

    scale: torch.Tensor
    shift: torch.Tensor

    def __init__(self, model: Any, mean: Sequence[float], deviation: Sequence[float]) -> None:
        super().__init__()
        self.model = model
        ours, spread, theirs, their_spread = (
            torch.tensor(each).view(-1, 1, 1) for each in (Steps.MEAN, Steps.DEVIATION, mean, deviation)
        )
        self.register_buffer("scale", spread / their_spread, persistent=False)
        self.register_buffer("shift", (ours - theirs) / their_spread, persistent=False)

    def forward(self, images: torch.Tensor) -> Any:
        return self.model(pixel_values=images * self.scale + self.shift).logits
