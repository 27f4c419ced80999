"""A problem's model and a candidate for it, with the same weights."""

import copy
from collections.abc import Callable, Sequence
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.modules import module as hooks

from benchlib.components import _generators
from benchlib.core.contracts import Failure
from benchlib.core.settings import Settings
from benchlib.ml.contracts.compute import Operation
from benchlib.ml.kernels.module import resized

# A constant's value, and its number of elements.
Constant = tuple[float, int]
_ROUGHLY = 0.05
_OF_CUDNN = (
    nn.Conv1d | nn.Conv2d | nn.Conv3d | nn.ConvTranspose1d | nn.ConvTranspose2d | nn.ConvTranspose3d | nn.RNNBase
)


def _build_varied(build: Callable[[], nn.Module], only: set[Constant] | None = None) -> tuple[nn.Module, set[Constant]]:
    """Weights that start as a constant get other values, since code could ignore a scale of 1 and a bias of 0.

    The new values follow from the constant alone, so a candidate gets them under any name and in any shape.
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


def operation_of(options: Settings) -> Operation:
    sizes, device, dtype = options["sizes"] or {}, options["device"], options["dtype"]
    problem = resized(options["path"], sizes, "kernel_problem")

    def built(kind: Any, constants: set[Constant] | None) -> tuple[nn.Module, set[Constant]]:
        torch.manual_seed(options["seed"])
        made, varied = _build_varied(lambda: kind(*problem.get_init_inputs()), constants)
        return made.requires_grad_(False).to(device, None if dtype == torch.float32 else dtype), varied

    def placed(value: Any) -> Any:
        is_tensor = isinstance(value, Tensor)
        return value.to(device, dtype if value.dtype == torch.float32 else None) if is_tensor else value

    def make_inputs() -> tuple[Sequence[Any], dict[str, Any]]:
        with torch.device(device):  # drawing gigabytes on the host would take far longer than the calls
            return list(map(placed, problem.get_inputs())), {}

    model, varied = built(problem.Model, None if options["vary_inputs"] else set())
    candidate = model
    if options["candidate"]:
        file, name = options["candidate"]
        if not (kind := getattr(resized(file, sizes, "kernel_candidate"), name, None)):
            raise Failure(f"{file.name} defines no `{name}`; name the candidate's class, as in {file.name}:ModelNew")
        candidate, _ = built(kind, varied)
    if _is_random(model, make_inputs()[0], device):
        model.eval(), candidate.eval()
    # From the same seed it may hold the same weights in another form, such as transposed or scaled.
    if (unlike := _unlike_weights(model, candidate)) and not _agree(model, candidate, make_inputs()[0], device):
        for target, source in unlike:
            target.copy_(source)
    return Operation(
        candidate,
        (),
        None,
        model,
        make_inputs=make_inputs,
        widen=lambda: copy.deepcopy(model).double(),
        weight_bytes=sum(weight.nbytes for weight in model.parameters()),
        has_varied_weights=bool(varied),
        has_convolutions=any(isinstance(part, _OF_CUDNN) for part in model.modules()),
    )


def _unlike_weights(model: nn.Module, candidate: nn.Module) -> list[tuple[Tensor, Tensor]]:
    """The candidate's, each with the model's of that name or else at that place."""
    theirs, ours = (dict(module.named_parameters()) for module in (model, candidate))
    sources = [theirs[name] for name in ours] if ours.keys() == theirs.keys() else list(theirs.values())
    if [weight.shape for weight in sources] != [weight.shape for weight in ours.values()]:
        return []
    return [pair for pair in zip(ours.values(), sources, strict=True) if not torch.equal(*pair)]


def _agree(model: nn.Module, candidate: nn.Module, inputs: Sequence[Any], device: str) -> bool:
    """Roughly. The checks come later."""

    def result(module: nn.Module) -> Any:
        with _generators.seeded(device):
            return module(*copy.deepcopy(inputs))

    right, found = result(model), result(candidate)
    if not (isinstance(right, Tensor) and isinstance(found, Tensor) and right.shape == found.shape):
        return False
    right = right.float()
    return bool((found - right).norm() <= _ROUGHLY * (right - right.mean()).norm())


def _is_random(model: nn.Module, inputs: Sequence[Any], device: str) -> bool:
    """KernelBench leaves a model in training mode. No two implementations of dropout would agree there."""
    before = _generators.torch_state(device)
    buffers = [(buffer, buffer.clone()) for buffer in model.buffers() if not nn.parameter.is_lazy(buffer)]
    model(*inputs)
    for buffer, start in buffers:  # or its running statistics would be ahead of the candidate's
        buffer.copy_(start)
    return _generators.torch_state(device) != before
