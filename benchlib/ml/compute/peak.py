"""The most that this machine does with a trial's threads: the best of some calls that suit it well."""

from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import torch

from benchlib import devices
from benchlib.core.clock import time
from benchlib.core.devices import first_gpu
from benchlib.core.settings import digest
from benchlib.devices.cpu.preloading import INHERITED
from benchlib.measure.clock import synchronised_clock
from benchlib.measure.effective_settings import read_in_force
from benchlib.measure.turns import queued_seconds
from benchlib.store.files import read_cache, write_json

_LONG_ENOUGH_SECONDS = 0.01
# A configuration's peaks are measured once, so the tries go on while other processes disturb the best of them.
_SECONDS_OF_TRIES, _MOST_SECONDS_OF_TRIES, _FEWEST_TRIES = 0.08, 0.5, 3
_LEAST_SHARE_RUNNING = 0.9
_RECENT_SECONDS = 60
# Of each of two arrays; together they are larger than a cache.
_STREAMED_BYTES = 256 << 20


def _shared(measure: Callable[..., float]) -> Callable[..., float]:
    """The forks of one server share a recent figure of the CPU. No server serves two repeats."""

    def recent(*arguments: str) -> float:
        if not INHERITED.folder or "cpu" not in arguments:
            return measure(*arguments)
        conditions = [measure.__name__, *arguments, read_in_force(devices.of("cpu"))]
        figure, until = read_cache(file := INHERITED.folder / digest(conditions)) or (0, 0)
        if time.perf_counter() > until:
            write_json(file, (figure := measure(*arguments), time.perf_counter() + _RECENT_SECONDS))
        return float(figure)

    return recent


@_shared
def peak_tflops(precision: str, device: str) -> float:
    """Never below that of float32, which a machine without units for `precision` could use instead."""
    torch.get_device_module(device).set_device(first_gpu(device))  # the clock waits for the current one
    # On a CPU the two come from different libraries. On a GPU a convolution may save products by Winograd's method.
    makers = [_products, _convolutions] if device == "cpu" else [_products]
    kinds = ({"dtype": getattr(torch, name), "device": device} for name in {"float32", precision})
    return max(_best_rate(make(kind)) for kind in kinds for make in makers) / 1e12


@_shared
def peak_gb_per_s(device: str) -> float:
    call, moved = streamed_addition(device)
    return moved / _shortest(call) / 1e9


def streamed_addition(device: str) -> tuple[Callable[[], torch.Tensor], int]:
    """With the bytes that a call moves."""
    first, second = torch.ones(2, _STREAMED_BYTES // 4, device=device)
    return partial(first.add_, second), 3 * _STREAMED_BYTES


def _products(kind: dict[str, Any]) -> Iterator[tuple[Callable[[], torch.Tensor], int]]:
    for side in (64, 128, 256, 512, 1024, 2048, 4096, 8192, 16384):
        first, second, result = torch.rand(3, side, side, **kind)
        yield partial(torch.mm, first, second, out=result), 2 * side**3


def _convolutions(kind: dict[str, Any]) -> Iterator[tuple[Callable[[], torch.Tensor], int]]:
    filters = torch.rand(128, 128, 3, 3, **kind).contiguous(memory_format=torch.channels_last)
    for count in (1, 4, 16, 64, 256):
        images = torch.rand(count, 30, 30, 128, **kind).permute(0, 3, 1, 2)
        yield partial(torch.conv2d, images, filters), 2 * count * 28 * 28 * filters.numel()


def _best_rate(growing: Iterator[tuple[Callable[[], torch.Tensor], int]]) -> float:
    for call, flops in growing:  # noqa: B007 (the last is wanted)
        if _seconds(call) > _LONG_ENOUGH_SECONDS and _seconds(call) > _LONG_ENOUGH_SECONDS:
            break
    return flops / _shortest(call)


def _shortest(call: Callable[[], torch.Tensor]) -> float:
    started, tries = time.perf_counter(), list[tuple[float, float]]()
    while True:
        worked = time.thread_time()
        tries.append((_seconds(call), time.thread_time() - worked))
        seconds, running = min(tries)
        limit = _SECONDS_OF_TRIES if running >= _LEAST_SHARE_RUNNING * seconds else _MOST_SECONDS_OF_TRIES
        if len(tries) >= _FEWEST_TRIES and time.perf_counter() - started > limit:
            return seconds


def _seconds(call: Callable[[], torch.Tensor]) -> float:
    """With one thread on the CPU, a wait for its core is other processes' doing, and is left out."""
    started, queued = synchronised_clock(), queued_seconds()
    is_alone = call().is_cpu and torch.get_num_threads() == 1
    waited = queued_seconds() - queued if is_alone else 0
    return synchronised_clock() - started - waited
