"""How far a result lies from the right one, and how far it may. Only the arithmetic on tensors needs torch."""

import math
from collections.abc import Iterator
from typing import Any, NamedTuple

# By default a result may err by this multiple of the reference's own error.
ERROR_FACTOR = 4
# A result may be masked with such a value, which says nothing of the size of the others.
_MASKS_FROM, _LIMITS_FROM = 1e4, 1e300
# The float64 copies of so small a part together take less memory than the result.
_CHUNKS, _SMALLEST_CHUNK, _LARGEST_CHUNK = 64, 1 << 15, 1 << 22


class Error(NamedTuple):
    # Each value's error is a share of its own size plus the typical size. Of whole numbers, the share that differ.
    typical: float
    worst: float
    is_exact: bool = False
    # The lengths of the difference and of the right result.
    distance: float = 0
    length: float = 0

    @property
    def overall(self) -> float:
        return self.distance / (self.length or 1)


def allowed_error(own: float, factor: float = ERROR_FACTOR, floor: float = 0, room: float = math.inf) -> float:
    """A multiple of the reference's `own` error, but at most `room` beyond it, and at least `floor`."""
    loosening = max(factor / ERROR_FACTOR, 1)
    return max(min(factor * own, own + room * loosening), floor * loosening)


def loosening_caveats(factor: float) -> list[str]:
    caveat = f"was allowed {factor:g} times the reference's own error, not the usual {ERROR_FACTOR}"
    return [caveat] if factor > ERROR_FACTOR else []


def error_of(found: Any, right: Any, rounded_to: Any = None) -> Error:
    """Of two tensors or arrays of one shape, part by part, so that no whole copy is made.

    `found` counts as if it had the type `rounded_to`.
    """
    import torch

    found, right = (torch.as_tensor(side).detach().to_dense() for side in (found, right))
    if not (count := right.numel()):
        return Error(0, 0)
    wide = torch.complex128 if right.is_complex() or found.is_complex() else torch.float64
    dtype = rounded_to or found.dtype

    def widened(part: Any) -> tuple[Any, Any]:
        """A part of the right result, and the sizes of its finite values."""
        sizes = (part := part.to(wide)).abs().nan_to_num_(0, 0, 0)
        if part.is_complex() or not dtype.is_floating_point or sizes.max() <= _LIMITS_FROM:
            return part, sizes
        # A mask of the type's least value differs by type.
        part = torch.where(sizes > _LIMITS_FROM, part.sign() * torch.finfo(dtype).max, part)
        return part, part.abs().nan_to_num_(0, 0, 0)

    typical = _typical_size(widened(part)[1] for (part,) in chunks(right))
    is_exact = not (right.is_floating_point() or right.is_complex())
    norm = worst = distance = length = wrong = 0.0
    for ours, theirs in chunks(found, right):
        ours = ours.to(right.device, dtype)
        if is_exact:
            wrong += float((ours.to(torch.float64 if ours.is_floating_point() else ours.dtype) != theirs).sum())
        ours, (theirs, sizes) = ours.to(wide), widened(theirs)
        gaps = (ours - theirs).abs().masked_fill_(ours == theirs, 0)
        distance, length = math.hypot(distance, gaps.norm()), math.hypot(length, sizes.norm())
        shares = gaps.div_(sizes.add_(typical)).masked_fill_(ours.isnan() & theirs.isnan(), 0)
        shares.nan_to_num_(math.inf, math.inf)
        norm, worst = math.hypot(norm, shares.norm()), max(worst, float(shares.max()))
    if is_exact:
        return Error(wrong / count, wrong / count, True, distance, length)
    return Error(norm / count**0.5, worst, False, distance, length)


def _typical_size(parts: Iterator[Any]) -> float:
    """The root mean square, without the largest size if that may be a mask."""
    summaries = []
    for sizes in parts:
        is_top = sizes == (top := float(sizes.max()))
        summaries.append((top, int(is_top.sum()), float(sizes.masked_fill_(is_top, 0).norm()), sizes.numel()))
    largest, norm, count = max(top for top, *_ in summaries), 0.0, 0
    for top, ties, others, size in summaries:
        masks = ties if top == largest >= _MASKS_FROM else 0
        norm, count = math.hypot(norm, others, top * (ties - masks) ** 0.5), count + size - masks
    return norm / max(count, 1) ** 0.5 or largest or 1


def chunks(*tensors: Any) -> Iterator[list[Any]]:
    """Matching views on tensors of one shape, whatever their strides."""
    return _chunks(list(tensors), min(max(tensors[0].numel() // _CHUNKS, _SMALLEST_CHUNK), _LARGEST_CHUNK))


def _chunks(tensors: list[Any], most: int) -> Iterator[list[Any]]:
    if (count := tensors[0].numel()) <= most:
        yield tensors
        return
    dim, size = next((dim, size) for dim, size in enumerate(tensors[0].shape) if size > 1)
    for parts in zip(*(tensor.split(max(size * most // count, 1), dim) for tensor in tensors), strict=True):
        yield from _chunks(list(parts), most)
