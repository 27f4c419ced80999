"""Work whose length or fault is known. `benchlib doctor --verify` copies this file beside its specs.

As a script it prints the time of a matrix product according to torch's profiler.
"""

import json
import sys

import torch
from torch import Tensor

from benchlib.core.clock import time

_PROFILED_SECONDS, _CALLS_AT_ONCE = 0.5, 10


def _occupy(like: Tensor, seconds: float) -> None:
    from benchlib import devices

    devices.of(like.device.type).occupy(seconds)


def lasting(values: Tensor, seconds: float) -> Tensor:
    _occupy(values, seconds)
    return 2 * values


def doubled(values: Tensor, seconds: float) -> Tensor:
    return values + values


def short_of_a_term(first: Tensor, second: Tensor) -> Tensor:
    return first[:, 1:] @ second[1:]


class Lasting(torch.nn.Linear):
    def __init__(self, seconds: float) -> None:
        super().__init__(4, 2)
        self._seconds = seconds

    def forward(self, inputs: Tensor) -> Tensor:
        _occupy(inputs, self._seconds)
        return super().forward(inputs)


def profiled_seconds(side: int, device: str) -> float:
    first, second = torch.randn(2, side, side, device=device)

    def work() -> None:
        until = time.perf_counter() + _PROFILED_SECONDS
        while time.perf_counter() < until:
            for _ in range(_CALLS_AT_ONCE):
                product = torch.mm(first, second)
            product[0, 0].item()

    work()
    with torch.profiler.profile() as profiler:
        work()
    (products,) = (event for event in profiler.key_averages() if event.key == "aten::mm")
    microseconds = products.cpu_time_total if device == "cpu" else products.device_time_total
    return float(microseconds / products.count / 1e6)


if __name__ == "__main__":
    print(json.dumps({"seconds_per_call": profiled_seconds(int(sys.argv[1]), sys.argv[2])}))
