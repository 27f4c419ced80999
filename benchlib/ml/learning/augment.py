"""The augmentations of CIFAR-10 recipes, on a whole batch, so that they are the same work after any loader."""

from collections.abc import Collection

import torch
from torch import Tensor


def augmented(images: Tensor, steps: Collection[str]) -> Tensor:
    for name, step in (("shift", _shifted), ("flip", _flipped), ("cutout", _cut_out)):
        images = step(images) if name in steps else images
    return images


def _draws(images: Tensor, bound: int) -> Tensor:
    """One number for each image."""
    return torch.randint(bound, (len(images), 1, 1, 1), device=images.device)


def _places(images: Tensor) -> tuple[Tensor, Tensor]:
    rows, columns = (torch.arange(length, device=images.device) for length in images.shape[2:])
    return rows.view(1, 1, -1, 1), columns.view(1, 1, 1, -1)


def _shifted(images: Tensor) -> Tensor:
    """By up to an eighth of the side, mirroring at the edges."""
    reach = max(images.shape[-1] // 8, 1)
    padded = torch.nn.functional.pad(images, (reach,) * 4, mode="reflect")
    rows, columns = (places + _draws(images, 2 * reach + 1) for places in _places(images))
    return padded.take_along_dim(rows, 2).take_along_dim(columns, 3)


def _flipped(images: Tensor) -> Tensor:
    return torch.where(_draws(images, 2).bool(), images.flip(-1), images)


def _cut_out(images: Tensor) -> Tensor:
    """A square of a quarter of the side becomes 0."""
    side = max(images.shape[-1] // 4, 1)
    rows, columns = (places - _draws(images, places.numel() - side + 1) for places in _places(images))
    return images.masked_fill((rows >= 0) & (rows < side) & (columns >= 0) & (columns < side), 0)
