"""How far a result lies from the right one."""

from collections.abc import Iterable, Sequence
from typing import NamedTuple

import torch
from torch import Tensor

# A result may be masked with such a value, which says nothing of the size of the others.
_MASKS_FROM = 1e4
_LIMITS_FROM = 1e300


class Error(NamedTuple):
    """Each value's error is a share of its own size plus the typical size. Of whole numbers, the share that differ."""

    typical: float
    worst: float
    is_exact: bool = False


def errors_of(found: Sequence[Tensor], right: Sequence[Tensor]) -> list[Error]:
    return [_error(*pair) for pair in zip(found, right, strict=True)]


def largest(tries: Iterable[Sequence[Error]]) -> list[Error]:
    """For each tensor of a result."""
    return [Error(*map(max, zip(*errors, strict=True))) for errors in zip(*tries, strict=True)]


def _error(found: Tensor, right: Tensor) -> Error:
    found, right = found.to_dense().to(right.device), right.to_dense()
    if not right.numel():
        return Error(0, 0)
    if not (right.is_floating_point() or right.is_complex()):
        share = (
            float((found.to(torch.float64 if found.is_floating_point() else found.dtype) != right).sum())
            / right.numel()
        )
        return Error(share, share, is_exact=True)
    wide = torch.complex128 if right.is_complex() or found.is_complex() else torch.float64
    right = right.to(wide)
    if found.is_floating_point() and not right.is_complex():  # a mask of the type's least value differs by type
        is_limit = right.isfinite() & (right.abs() > _LIMITS_FROM)
        right = torch.where(is_limit, right.sign() * torch.finfo(found.dtype).max, right)
    sizes = right.abs().nan_to_num_(0, 0, 0)
    top = float(sizes.max())
    usual = sizes[sizes < top] if top >= _MASKS_FROM else sizes
    typical = float(usual.norm()) / max(usual.numel(), 1) ** 0.5 or top or 1
    found = found.to(wide)
    is_right = (found == right) | (found.isnan() & right.isnan())
    shares = (found - right).abs().div_(sizes.add_(typical)).masked_fill_(is_right, 0)
    shares.nan_to_num_(torch.inf, torch.inf)
    return Error(float(shares.norm()) / shares.numel() ** 0.5, float(shares.max()))
