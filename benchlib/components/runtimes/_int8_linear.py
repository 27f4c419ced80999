"""A linear layer in int8, on oneDNN's kernels. Its inputs are quantised anew in each call."""

import torch
from torch import Tensor, nn

_WEIGHT_STEPS = 127
# On a processor without VNNI, sums of full-range products saturate.
_INPUT_STEPS = 127
_LEAST_SCALE = torch.finfo(torch.float32).tiny


class Int8Product:
    def __init__(self, layer: nn.Linear) -> None:
        weight = layer.weight.detach()
        self._scales = (weight.abs().amax(1) / _WEIGHT_STEPS).clamp(min=_LEAST_SCALE)
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)
        self._packed = torch.ops.onednn.qlinear_prepack((weight / self._scales[:, None]).round().to(torch.int8), None)
        self._bias = None if layer.bias is None else layer.bias.detach()

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
        low, high = map(float, rows.aminmax())
        low, high = min(low, 0), max(high, 0)
        scale = (high - low) / _INPUT_STEPS or 1.0
        if not scale < torch.inf:  # as a float32 layer would, so that the checks can name it
            return inputs.new_full((*inputs.shape[:-1], len(self._scales)), torch.nan)
        zero = round(-low / scale)
        steps = rows.mul(1 / scale).add_(zero + 0.5).to(torch.uint8)
        weight, plain_output = (self._packed, self._scales, self._zeros, self._bias), (1.0, 0, torch.float32)
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(steps, scale, zero, *weight, *plain_output, "none", [], "")
        return outputs.view(*inputs.shape[:-1], -1)
