"""A float32 model that rounds as a lower precision does, to show how much error that precision must be allowed.

Autocast would not do. It takes the same path as the step under test, so a fault on that path would excuse itself.
"""

import random
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from typing import Any

import torch
from torch import Tensor, nn
from torch.utils import _pytree

# The significant bits, and the size below which they are lost. The wide ranges end short of float32's own.
_FORMATS = {"bfloat16": (8, 2.0**-100), "float16": (11, 2.0**-14), "tf32": (11, 2.0**-100)}
_EXPONENT_BITS = 0x7F800000


class Rounding:
    def __init__(self, precision: str, draw: int) -> None:
        """Draw 0 rounds as the precision does. The others stretch its grid, for errors as large but elsewhere."""
        bits, self._lowest = _FORMATS[precision]
        self._stretch = 2 ** random.Random(draw).random() if draw else 1
        self.unit: float = 2.0**-bits

    def error(self, values: Tensor) -> Tensor:
        stretched = values.detach() * self._stretch
        power_of_two = (stretched.view(torch.int32) & _EXPONENT_BITS).view(torch.float32)
        spacing = power_of_two.clamp_(min=self._lowest).mul_(2 * self.unit)
        error = (stretched / spacing).round_().mul_(spacing).sub_(stretched).div_(self._stretch)
        return error.nan_to_num_(0, 0, 0)  # a mask may hold infinities

    @contextmanager
    def applied_to(self, module: nn.Module) -> Iterator[None]:
        """To what enters and leaves each layer with weights, and to the weights, which the caller must put back."""
        for weight in filter(_is_roundable, module.parameters()):
            weight.detach().add_(self.error(weight))
        with ExitStack() as hooks:
            for layer in module.modules():
                if list(layer.parameters(recurse=False)) and not isinstance(layer, torch.jit.ScriptModule):
                    hooks.enter_context(layer.register_forward_hook(lambda _, __, outputs: self._rounded(outputs)))
                    if not list(layer.children()):
                        hooks.enter_context(layer.register_forward_pre_hook(lambda _, inputs: self._rounded(inputs)))
            yield

    def _rounded(self, parts: Any) -> Any:
        return _pytree.tree_map(lambda leaf: self._both_ways(leaf) if _is_roundable(leaf) else leaf, parts)

    def _both_ways(self, values: Tensor) -> Tensor:
        rounded = values + self.error(values)
        if rounded.requires_grad:
            rounded.register_hook(self._rounded_gradient)  # type: ignore[no-untyped-call]
        return rounded

    def _rounded_gradient(self, gradient: Tensor) -> Tensor | None:
        return gradient + self.error(gradient) if _is_roundable(gradient) else None


def _is_roundable(values: Any) -> bool:
    is_dense = isinstance(values, Tensor) and values.layout == torch.strided and not values.is_nested
    return is_dense and values.dtype == torch.float32 and values.dim() > 0
