"""Other values for weights that start as a constant. At a scale of 1 and a bias of 0, code could ignore them."""

from collections.abc import Callable

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

# A constant's value, and its number of elements.
Constant = tuple[float, int]


def build_varied(build: Callable[[], nn.Module], only: set[Constant] | None = None) -> tuple[nn.Module, set[Constant]]:
    """The new values follow from the constant alone, so a candidate gets them under any name and in any shape.

    They are set as soon as a weight joins a module, so whatever the constructor derives from it follows.
    """
    varied: set[Constant] = set()

    def vary(weight: Tensor | None) -> None:
        if weight is not None and (constant := _constant(weight)) and (only is None or constant in only):
            varied.add(constant)
            value, size = constant
            generator = torch.Generator().manual_seed(hash(constant) % 2**31)
            noise = torch.rand(size, generator=generator, dtype=torch.float32, device="cpu") - 0.5
            weight.detach().copy_((value + (value or 0.5) * noise).view(weight.shape))

    def vary_all(module: nn.Module | None) -> None:
        if module is not None:
            statistics = (buffer for name, buffer in module.named_buffers() if "running_" in name)
            for weight in (*module.parameters(), *statistics):
                vary(weight)

    with (
        hooks.register_module_parameter_registration_hook(lambda _, __, weight: vary(weight)),
        hooks.register_module_module_registration_hook(lambda _, __, module: vary_all(module)),
    ):
        made = build()
    vary_all(made)
    return made, varied


def _constant(weight: Tensor) -> Constant | None:
    if nn.parameter.is_lazy(weight) or weight.is_meta or weight.layout != torch.strided:
        return None
    if not (weight.is_floating_point() and weight.element_size() > 1 and weight.numel() > 1):
        return None
    least, most = map(float, weight.detach().aminmax())
    return (least, weight.numel()) if most - least == 0 else None
