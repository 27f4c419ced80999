"""A step's figures besides its time: its phases, its tokens and its profile."""

import math
import re
from collections import defaultdict
from statistics import fmean
from typing import Any

from benchlib import devices
from benchlib.core.devices import RANK_SECONDS
from benchlib.core.tasks import Outcome
from benchlib.kinds.step.subject import Subject
from benchlib.measure.ranks import Group
from benchlib.measure.timing import Timing
from benchlib.ml.contracts.compute import PHASES, Profile, Trainer
from benchlib.ml.frameworks.pytorch import is_sharded

# Tried in turn on an operator's name in any framework, in lower case and without underscores.
_TYPES = {
    "communication": "|".join(["c10d|allreduce|paramcomms", *(dev.collectives for dev in devices.known().values())]),
    "recurrent": "rnn|lstm|gru",
    "attention": "scaleddotproduct|attention",
    "convolution": "conv(?!ert)",
    "matrix product": r"matmul|dot|gemm|linear$|\b(add|b|badd)?b?m[mv]\b",
    "normalisation": "(batch|layer|group|rms|instance)norm",
    "pooling": "pool|reducewindow|selectandscatter|roialign",
    "embedding": "embedding|gather|segmentsum|scatter|indexselect",
    "reduction": r"softmax|loss|entropy|reduce|\b(sum|mean|a?max|a?min|var|norm|sort|topk|nms|argmax)\b|biasaddgrad",
    "data movement": "copy|cat|stack|pack|transpose|permute|reshape|view|slice|select|split|pad|fill|zero|clone|cast|"
    r"convert|empty|expand|squeeze|broadcast|iota|tile|index|contiguous|flatten|resize|unbind|detach|stride|\b(t|to|rev)\b",
    "elementwise": "maximum|minimum|compare|add|sub|mul|div|neg|exp|log|pow|sqrt|square|tanh|sigmoid|"
    r"elu|silu|threshold|softplus|clamp|where|abs|lerp|dropout|bernoulli|momentum|fus(ed|ion)|\b(eq|ne|gt|ge|lt|le)\b",
}
_NO_OPERATOR = re.compile(r"autograd::|Backward\d*$|Optimizer\.|^torch::autograd|^Distributed|Dynamo|Compiled|Pregraph")


def _operator_type(name: str) -> str:
    if _NO_OPERATOR.search(name):  # the framework's own bookkeeping, around its operators
        return "other"
    bare = name.lower().replace("_", "").replace("-", "")
    return next((kind for kind, pattern in _TYPES.items() if re.search(pattern, bare)), "other")


def add_profile(ranks: list[Profile], outcome: Outcome) -> None:
    """Seconds in a step, on the average rank."""
    seconds: dict[str, dict[str, float]] = {"operator type": defaultdict(float), "layer": defaultdict(float)}
    for name, layer, taken in (operator for rank in ranks for operator in rank.operators):
        # TensorFlow and JAX make a recurrent layer of plain operators.
        kind = "recurrent" if re.fullmatch(r"recurrent\d+", layer) else _operator_type(name)
        seconds["operator type"][kind] += taken / len(ranks)
        seconds["layer"][layer or "(no layer)"] += taken / len(ranks)
    if seconds["layer"]:
        outcome.series |= {"profile": {view: dict(parts) for view, parts in seconds.items()}, "trace": _merged(ranks)}
    else:
        outcome.warnings.append("the profiler saw no operator; only pytorch is profiled on a GPU")


def _merged(ranks: list[Profile]) -> dict[str, Any]:
    """Chrome's format. Each rank is a process, and time starts with the first event."""
    start = min(event["ts"] for rank in ranks for event in rank.events)
    events: list[dict[str, Any]] = []
    for number, rank in enumerate(ranks):
        own: dict[str, Any] = {"pid": number + 1}
        lanes: dict[tuple[Any, Any], int] = {}
        events.append(own | {"ph": "M", "name": "process_name", "args": {"name": f"rank {number}"}})
        for event in rank.events:
            lane = lanes.setdefault((event["pid"], event["tid"]), 1000 * (number + 1) + len(lanes))
            events.append(event | own | {"tid": lane, "ts": round(event["ts"] - start, 3)})
    return {"traceEvents": events, "displayTimeUnit": "ms"}


def add_phases(subject: Subject, trainer: Trainer, batch: Any, timing: Timing, group: Group, outcome: Outcome) -> None:
    if not subject.job.trains:
        outcome.metrics["forward_seconds"] = timing.seconds
        outcome.unmeasured |= {f"{phase}_seconds": "the mode is `forward`" for phase in PHASES[1:]}
        return
    parts = trainer.phases(batch, math.ceil(timing.calls / 3))
    # The other passes, and under FSDP this one too, wait for the slowest rank.
    if group.size > 1 and not is_sharded(subject.task.settings):
        outcome.series[RANK_SECONDS] = group.gather(float(parts[0]))
    for phase, seconds in zip(PHASES, parts, strict=True):
        outcome.metrics[f"{phase}_seconds"] = float(timing.seconds * seconds / sum(parts))


def add_tokens(subject: Subject, group: Group, outcome: Outcome) -> None:
    if tokens := subject.tokens_per_sample:
        own = subject.padding_share(group.rank)
        padding = fmean(group.gather(own or 0))
        outcome.metrics["tokens_per_s"] = (1 - padding) * tokens * outcome.metrics["samples_per_s"]
        outcome.metrics |= {} if own is None else {"padding_share": padding}
