"""A kernel's operations and bytes a second, against the machine's two peaks."""

from collections.abc import Sequence

from torch import Tensor

from benchlib.core.contracts import Invalid
from benchlib.core.devices import PEAKS, SHARES_OF_PEAKS, shares_of_peaks
from benchlib.core.tasks import Outcome, Task
from benchlib.kinds.kernel.arguments import Arguments, is_float, memory_of
from benchlib.kinds.kernel.passes import DeviceClock
from benchlib.ml.compute import peak
from benchlib.ml.contracts.compute import Operation

_ON_PEAKS = (*PEAKS.values(), *SHARES_OF_PEAKS)
_OF_FLOPS = ("flops", "tflops", "flops_per_byte", "peak_tflops", "utilisation")
# Smaller types, sparse units and Winograd's method can each be some times faster than torch's product.
_MOST_OF_COMPUTE = 8
_MOST_OF_BANDWIDTH = 4
_LARGEST_CACHE_BYTES = 512 << 20
_PEAK_PASSES, _PEAK_CALLS = 20, 8
_GUESS = "GB/s rests on the guess that a call reads each input whole and once"


def bytes_of(operation: Operation, given: Arguments, found: Sequence[Tensor], upstream_bytes: int) -> float:
    """The least that a call reads and writes."""
    if operation.bytes_moved:
        return operation.bytes_moved
    if operation.values_moved:
        indices = sum(tensor.nbytes for tensor in given.tensors if not is_float(tensor))
        return operation.values_moved * found[0].element_size() + indices
    read = [tensor for place, tensor in enumerate(given.tensors) if place not in operation.unread]
    sizes = (min(memory_of(tensor).numel(), tensor.numel()) * tensor.element_size() for tensor in [*read, *found])
    return sum(sizes) + upstream_bytes + operation.weight_bytes


def add_bus(outcome: Outcome, flops: float, size: int, ranks: int) -> None:
    seconds = outcome.metrics["seconds_per_call"]
    outcome.metrics |= {"tflops": flops / seconds / 1e12, "flops": flops, "gb_per_s": size / seconds / 1e9}
    outcome.metrics["bus_gb_per_s"] = outcome.metrics["gb_per_s"] * 2 * (ranks - 1) / ranks
    outcome.unmeasured["roofline_share"] = "an all-reduce is bound by the link between its ranks"


def add_roofline(outcome: Outcome, flops: float | None, moved: float, task: Task, device: str) -> None:
    metrics, seconds = outcome.metrics, outcome.metrics["seconds_per_call"]
    # A headline needs an interval, and that needs the noise of the peaks in it.
    earlier = {} if task.metric in _ON_PEAKS else task.earlier_metrics
    if flops:
        metrics |= {"tflops": flops / seconds / 1e12, "flops": flops, "flops_per_byte": flops / max(moved, 1)}
        metrics["peak_tflops"] = earlier.get("peak_tflops") or peak.peak_tflops(task.settings["precision"], device)
    else:
        outcome.unmeasured |= dict.fromkeys(_OF_FLOPS, "the kernel has no `flops`")
    metrics["gb_per_s"] = moved / seconds / 1e9
    metrics["peak_gb_per_s"] = earlier.get("peak_gb_per_s") or peak_gb_per_s(device)
    metrics |= shares_of_peaks(metrics)
    outcome.measured_once += [name for name in _ON_PEAKS if earlier and name in metrics]


def peak_gb_per_s(device: str) -> float:
    """By the clock that times the kernel. A card adds the arrays so quickly that the launch would count."""
    if device == "cpu":
        return peak.peak_gb_per_s(device)
    (call, moved), clock = peak.streamed_addition(device), DeviceClock(device, flushes=False)
    seconds = min(clock([call] * _PEAK_CALLS, None) for _ in range(_PEAK_PASSES)) / _PEAK_CALLS
    return moved / seconds / 1e9


def mark_guess(outcome: Outcome, remedy: str) -> None:
    """Beyond the machine's bandwidth the guess is more likely wrong than the data cached."""
    if outcome.metrics["gb_per_s"] <= outcome.metrics["peak_gb_per_s"]:
        outcome.warnings.append(_GUESS + remedy)
        return
    for name in ("gb_per_s", "flops_per_byte", "roofline_share"):
        if outcome.metrics.pop(name, None) is not None:
            outcome.unmeasured[name] = f"{_GUESS}, which would be faster than the machine's memory{remedy}"


def verify_reachable(outcome: Outcome, moved: float | None, is_flushed: bool) -> None:
    """`moved` is None where it is a guess."""
    metrics = outcome.metrics
    if (share := metrics.get("utilisation", 0)) > _MOST_OF_COMPUTE:
        raise Invalid(
            f"{metrics['tflops']:.3g} TFLOP/s is {share:.0f} times the machine's measured peak, so the work was not "
            "all done on the clock; if the operator needs fewer operations, correct `flops` or leave it out"
        )
    is_uncached = moved and (is_flushed or moved > _LARGEST_CACHE_BYTES)
    if is_uncached and (share := metrics["gb_per_s"] / metrics["peak_gb_per_s"]) > _MOST_OF_BANDWIDTH:
        raise Invalid(
            f"{metrics['gb_per_s']:,.0f} GB/s is {share:.0f} times the machine's measured peak, so the work was not "
            "all done on the clock; if the operator moves less, correct `bytes`"
        )
