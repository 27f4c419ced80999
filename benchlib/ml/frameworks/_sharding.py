"""`parallel: fsdp`: a step in which each rank holds only its share of the weights, gradients and optimizer's state."""

from collections import Counter
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor, nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import FSDPModule, fully_shard
from torch.distributed.tensor import DTensor, distribute_tensor

from benchlib.core.contracts import Unsupported
from benchlib.ml.frameworks._torch import TorchTrainer


class ShardedTrainer(TorchTrainer):
    """Reading its weights gathers them, so all ranks must do so together."""

    def _distributed(self) -> nn.Module:
        if scalars := [name for name, weight in self.module.named_parameters() if not weight.dim()]:
            name = scalars[0].removeprefix("model.")
            raise Unsupported(f"FSDP cannot shard the weight `{name}`, which has no dimension; give it the shape [1]")
        mesh = init_device_mesh(self._device.partition(":")[0], (torch.distributed.get_world_size(),))
        uses = Counter(id(weight) for _, weight in self.module.named_parameters(remove_duplicate=False))
        # Tied weights must lie in one unit, so they stay with the whole.
        blocks = [block for block in _blocks(self.module) if {uses[id(weight)] for weight in block.parameters()} == {1}]
        for unit in (*blocks, self.module):
            fully_shard(unit, mesh=mesh)
        if not blocks:
            self.caveats = [*self.caveats, "was sharded as one unit, since it has no nn.ModuleList or nn.Sequential"]
        return self.module

    def step(self, batch: Any) -> None:
        try:
            super().step(batch)
        except RuntimeError as error:
            if "storage of size 0" not in str(error):
                raise
            raise Unsupported(
                "FSDP had put a layer's weights away when the backward pass needed them, "
                "as happens if the layer's output is changed in place; remove `inplace=True` and the like"
            ) from None

    def _whole(self, values: Tensor) -> Tensor:
        return values.full_tensor() if isinstance(values, DTensor) else values

    def _own(self, values: Tensor) -> Tensor:
        return values.to_local() if isinstance(values, DTensor) else values

    def set_weights(self, arrays: Iterator[Any]) -> None:
        for parameter, array in zip(self.module.parameters(), arrays, strict=True):
            values = torch.from_numpy(array)
            if isinstance(parameter, DTensor):
                values = distribute_tensor(values, parameter.device_mesh, parameter.placements, src_data_rank=None)
            parameter.detach().copy_(values)

    def memory(self, batch: Any) -> dict[str, int]:
        found = super().memory(batch)
        assert isinstance(self.module, FSDPModule)
        self.module.reshard()  # the outermost unit waits whole for a backward pass
        return found

    def own_weights(self) -> int:
        return sum(self._own(weight).numel() for weight in self.module.parameters())


def _blocks(module: nn.Module) -> Iterator[nn.Module]:
    """The members of the outermost lists of layers."""
    for child in module.children():
        if isinstance(module, nn.ModuleList | nn.Sequential) and not isinstance(child, nn.ModuleList | nn.ModuleDict):
            yield child
        else:
            yield from _blocks(child)
