"""A GPU's clock on a simulated stream, whose true times are known. tests/devices/test_gpu.py has the real one."""

from types import SimpleNamespace

import pytest
import torch

from benchlib.kinds.kernel import metrics, passes
from benchlib.kinds.kernel.arguments import Arguments
from benchlib.measure.operators import own_seconds
from benchlib.ml.contracts.compute import Operation

EVENT_SECONDS = 3e-6


class Stream:
    """Work starts once it has been queued and all before it is done."""

    def __init__(self):
        self.now = self.free_from = 0.0

    def queue(self, seconds, launch=2e-6):
        self.now += launch
        self.free_from = max(self.now, self.free_from) + seconds

    def synchronize(self):
        self.now = max(self.now, self.free_from)

    def _sleep(self, cycles):
        self.queue(cycles / 1.7e9)

    def get_device_properties(self, _):
        return SimpleNamespace(L2_cache_size=8)

    def Event(self, enable_timing=False):
        event = SimpleNamespace(query=lambda: event.moment <= self.now)
        event.record = lambda: (self.queue(EVENT_SECONDS), setattr(event, "moment", self.free_from))
        event.elapsed_time = lambda later: 1000 * (later.moment - event.moment)
        return event


@pytest.fixture
def stream(monkeypatch):
    stream = Stream()
    monkeypatch.setattr(torch, "get_device_module", lambda _: stream)
    monkeypatch.setattr(passes, "time", SimpleNamespace(perf_counter=lambda: stream.now))
    return stream


def timed(call, flushes):
    """The seconds of a call after a warm-up, and the last pass."""
    clock = passes.DeviceClock("cpu", flushes)
    for calls in (1, 1, 10, 32, 5, 32, 32, 20, 32):
        seconds = clock([call] * min(calls, clock.most_calls), None)
    return seconds / clock.passes[-1].calls, clock.passes[-1]


@pytest.mark.parametrize("flushes", [True, False])
@pytest.mark.parametrize("launch", [5e-6, 3e-4, 5e-3])
@pytest.mark.parametrize("kernel", [2e-6, 1e-4, 2e-2])
def test_neither_the_launch_nor_the_events_are_in_the_time(stream, kernel, launch, flushes):
    seconds, last = timed(lambda: stream.queue(kernel, launch), flushes)
    assert seconds == pytest.approx(kernel)
    assert last.was_held and last.launch / last.calls == pytest.approx(launch)


@pytest.mark.parametrize("flushes", [True, False])
def test_a_call_that_waits_for_the_device_counts_whole(stream, flushes):
    seconds, last = timed(lambda: (stream.queue(1e-5, 1e-4), stream.synchronize()), flushes)
    assert seconds == pytest.approx(1.1e-4, rel=0.03) and not last.was_held
    assert stream.now < 0.1  # its holds did not grow without end


def test_the_device_hardly_rests_while_new_arguments_are_drawn(stream):
    def draw():
        stream.now += 3e-5
        drawn.append(torch.zeros(1))
        return Arguments([drawn[-1]], {})

    def kernel(tensor):
        stream.queue(2e-4, launch=2e-5)
        met.append(id(tensor))
        return tensor

    drawn, met, first = [], [], Arguments([torch.zeros(1)], {})
    operation = Operation(function=kernel, shapes=[(1,)], flops=1)
    timer = passes.Passes(operation, draw, passes.DeviceClock("cpu", False), first, torch.zeros(1), False)
    timer(100)
    started = stream.now
    assert timer(1000) == pytest.approx(0.2) and stream.now - started < 0.2 / 0.95
    assert len(set(met)) == len(met) == 1100


def test_a_call_of_cuda_is_not_given_the_kernels_of_an_operator():
    host = SimpleNamespace(name="CPU")
    names = ["aten::mm", "cudaStreamIsCapturing", "cuLaunchKernel", "custom::gelu"]
    events = [SimpleNamespace(name=name, device_type=host, self_device_time_total=5) for name in names]
    assert [event.name for event, _ in own_seconds(events, on_gpu=True)] == ["aten::mm", "custom::gelu"]


def test_the_peak_of_bandwidth_leaves_out_the_launch_as_kernels_do(stream, monkeypatch):
    addition = (lambda: stream.queue(2e-4, launch=1e-4)), 800e6
    monkeypatch.setattr(metrics.peak, "streamed_addition", lambda _: addition)
    assert metrics.peak_gb_per_s("meta") == pytest.approx(4000)
