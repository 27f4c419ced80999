"""A linear layer with int8 weights. Its inputs are quantised anew in each call."""

import torch
from torch import Tensor, nn

_WEIGHT_STEPS = 127
# On a processor without VNNI, sums of full-range products saturate.
_INPUT_STEPS = 127
_LEAST_SCALE = torch.finfo(torch.float32).tiny
# So few rows only stream the weights. oneDNN's set-up would then cost more than int8 saves, so another kernel takes
# them in bfloat16. That one reads whole vectors.
_FEW_ROWS, _VECTOR = 4, 16


class Int8Product:
    def __init__(self, layer: nn.Linear) -> None:
        weight = layer.weight.detach()
        self._scales = (weight.abs().amax(1) / _WEIGHT_STEPS).clamp(min=_LEAST_SCALE)
        self._zeros = torch.zeros(len(weight), dtype=torch.int64)
        self._weight = (weight / self._scales[:, None]).round().to(torch.int8).contiguous()
        self._packed = torch.ops.onednn.qlinear_prepack(self._weight, None)
        self._short_scales = self._scales.bfloat16()
        self._bias = None if layer.bias is None else layer.bias.detach()

    def __call__(self, inputs: Tensor) -> Tensor:
        rows = inputs.reshape(-1, inputs.shape[-1]).contiguous()
        is_few = len(rows) <= _FEW_ROWS and not rows.shape[1] % _VECTOR
        return (self._of_few(rows) if is_few else self._of_many(rows)).view(*inputs.shape[:-1], -1)

    def _of_few(self, rows: Tensor) -> Tensor:
        outputs = torch._weight_int8pack_mm(rows.bfloat16(), self._weight, self._short_scales)
        return outputs.float() if self._bias is None else outputs + self._bias

    def _of_many(self, rows: Tensor) -> Tensor:
        low, high = map(float, rows.aminmax())
        low, high = min(low, 0), max(high, 0)
        scale = (high - low) / _INPUT_STEPS or 1.0
        if not scale < torch.inf:  # as a float32 layer would, so that the checks can name it
            return rows.new_full((len(rows), len(self._scales)), torch.nan)
        zero = round(-low / scale)
        steps = rows.mul(1 / scale).add_(zero + 0.5).to(torch.uint8)
        weight, plain_output = (self._packed, self._scales, self._zeros, self._bias), (1.0, 0, torch.float32)
        outputs: Tensor = torch.ops.onednn.qlinear_pointwise(steps, scale, zero, *weight, *plain_output, "none", [], "")
        return outputs
