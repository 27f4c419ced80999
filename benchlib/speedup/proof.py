"""Whether a change trains as the script does, judged from the traces of their first steps."""

from collections import Counter
from itertools import accumulate
from typing import NamedTuple

from benchlib.core.scripts import Trace
from benchlib.measure.errors import allowed_error

TRACED_STEPS = 16
# Training amplifies rounding in jumps, which come at chance times. So the baseline's own error gets further steps.
_LEAD_STEPS = 4
# Beyond this error, rounding alone would hide a real difference. Only the steps before it count.
_MOST_OWN_ERROR, _FEWEST_STEPS = 0.05, 3
# A few last bits of a float32, in which any two ways to sum may differ.
_FLOOR = 1e-6
# What one such jump does to the updates, as when rounding puts a ReLU's input on the other side of zero.
_JUMP = 1e-3


class Proof(NamedTuple):
    is_equal: bool
    # In words: what was found.
    finding: str


class Baseline(NamedTuple):
    free: Trace
    held: Trace
    # As `held`, with the last bit of each weight disturbed after each step.
    nudged: list[Trace]


def judge(baseline: Baseline, free: Trace, held: Trace, changes_stream: bool) -> Proof:
    """`changes_stream` says that it gives an iterable dataset other workers."""
    steps, has_same_samples = len(free.batches), _samples(free) == _samples(baseline.free)
    if has_same_samples and free.numbers == baseline.free.numbers:
        return Proof(True, f"identical samples, losses and weights in {steps} steps")
    if _repeats(free) > _repeats(baseline.free) and changes_stream:
        return Proof(False, "each worker repeats the iterable dataset; shard it by `get_worker_info()` first")
    streams = [name for name in free.repeated_streams if name not in baseline.free.repeated_streams]
    if streams and not has_same_samples:
        fix = "give each its own seed first"
        return Proof(False, f"the workers draw the same random numbers from {' and '.join(streams)}; {fix}")
    streams = [name for name in free.repeated_epochs if name not in baseline.free.repeated_epochs]
    if streams and not has_same_samples:
        fix = "seed them from `torch.initial_seed()` first"
        return Proof(
            False, f"the workers draw the same random numbers from {' and '.join(streams)} in each epoch; {fix}"
        )
    if free.batches != baseline.free.batches and changes_stream:
        return Proof(False, "the iterable dataset then delivers other batches, so equal training cannot be shown")
    if any(nudged.batches != baseline.held.batches for nudged in baseline.nudged):
        return Proof(
            False, "the script's samples differ from run to run, so nothing can be proven; seed its generators"
        )
    if _samples(held) != _samples(baseline.held):
        cause = "as when each worker has a copy of the dataset's own generator or state"
        return Proof(False, "the samples then differ" + f", {cause}" * (held.batches != baseline.held.batches))
    how = "with dropout off and the other random streams held alike"
    if held.numbers == baseline.held.numbers:
        return Proof(True, f"identical samples, losses and weights in {steps} steps, {how}")
    return _within_rounding(baseline.nudged, held, how)


def _within_rounding(nudged: list[Trace], held: Trace, how: str) -> Proof:
    own_updates, updates = list(map(max, zip(*map(_update_errors, nudged), strict=False))), _update_errors(held)
    known = max((step for step, error in enumerate(own_updates, 1) if error <= _MOST_OWN_ERROR), default=0)
    steps = min(max(known - _LEAD_STEPS, min(known, _FEWEST_STEPS)), len(updates))
    if steps < _FEWEST_STEPS:
        return Proof(False, "the script's own rounding error is too large for anything to be proven")
    own_loss = max(error for trace in nudged for error in trace.loss_errors[:known])
    errors = [
        ("losses", max(held.loss_errors[:steps]), own_loss, _FLOOR),
        ("updates", updates[steps - 1], own_updates[known - 1], _FLOOR),
        # Before rounding has grown, a far smaller fault shows.
        ("first updates", updates[_FEWEST_STEPS - 1], max(own_updates[: _FEWEST_STEPS + _LEAD_STEPS]), _JUMP),
    ]
    for what, error, own, floor in errors:
        if error > allowed_error(own, floor=floor, room=_MOST_OWN_ERROR):
            return Proof(False, f"the {what} then differ by {error:.1e}, and by rounding alone by {own:.1e}")
    return Proof(True, f"the same samples, and losses and updates within its own rounding in {steps} steps, {how}")


def _update_errors(trace: Trace) -> list[float]:
    """The largest distance so far, as a share of all that the weights have moved."""
    distances = accumulate(trace.distances, max)
    return [distance / (length or 1) for distance, length in zip(distances, trace.lengths, strict=True)]


def _samples(trace: Trace) -> tuple[list[list[int]], list[int]]:
    return trace.batches, trace.inputs


def _repeats(trace: Trace) -> int:
    return sum(times - 1 for times in Counter(batch for step in trace.batches for batch in step).values())
