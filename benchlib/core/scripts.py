"""What the trials of a training script and `benchlib speedup` say to each other."""

import re
from dataclasses import dataclass, field

# The series that hold a trial's Survey and its Trace.
SURVEY, TRACE = "survey", "training_trace"
# The parts of a step. Each has a metric `PART_share`.
PARTS = DATA, FORWARD, BACKWARD, OPTIMIZER, REST = "data", "forward", "backward", "optimizer", "rest"
# How a trace is taken: with the script's own random streams, with them held alike, and so with rounding disturbed too.
TRACE_MODES = FREE, HELD, NUDGED, NUDGED_AGAIN = "free", "held", "nudged", "nudged-again"

NO_CHANGE = "none"
COUNTED_CHANGES = ("workers", "prefetch", "threads")
PLAIN_CHANGES = (
    *("persistent_workers", "pin_memory", "fused", "foreach", "channels_last", "compile", "allocator", "collector"),
    *("cudnn_benchmark", "tf32", "bfloat16"),
)
# glibc then keeps freed memory, and Python looks for cycles after so many new objects.
TRIM_BYTES, COLLECTOR_THRESHOLD = 2_000_000_000, 100_000

# Each change with its number, or with 0 if it takes none.
Changes = dict[str, int]


def read_changes(text: str) -> Changes:
    """From words such as `workers=2 fused`. Raises ValueError."""
    changes = {}
    for word in [] if text == NO_CHANGE else re.findall(r"[^\s,]+", text):
        name, equals, number = word.partition("=")
        if name in COUNTED_CHANGES and re.fullmatch(r"[0-9]{1,4}", number) and (int(number) or name == "workers"):
            changes[name] = int(number)
        elif name in PLAIN_CHANGES and not equals:
            changes[name] = 0
        else:
            known = ", ".join([*(f"{name}=N" for name in COUNTED_CHANGES), *PLAIN_CHANGES])
            raise ValueError(f"`{word}` is no change; write `{NO_CHANGE}`, or some of {known}")
    return changes


def changes_text(changes: Changes) -> str:
    names = [name for name in (*COUNTED_CHANGES, *PLAIN_CHANGES) if name in changes]
    return " ".join(f"{name}={changes[name]}" if name in COUNTED_CHANGES else name for name in names) or NO_CHANGE


@dataclass(frozen=True)
class Site:
    """A line of the user's code."""

    file: str = ""
    line: int = 0
    # The library that acted for it, such as `transformers`, or "" if the line did so itself.
    through: str = ""


@dataclass
class LoaderFacts:
    site: Site
    workers: int
    prefetch: int
    is_persistent: bool
    is_pinned: bool
    is_iterable: bool
    # 0 if it is not known.
    epoch_steps: int = 0


@dataclass
class OptimizerFacts:
    name: str
    site: Site
    # Of `fused` and `foreach`, those that it takes and that would be quicker than what it has.
    lacks: list[str]


@dataclass
class ModelFacts:
    name: str
    site: Site
    has_plain_filters: bool


@dataclass
class Survey:
    """What takes part in the script's steps."""

    script: str
    loaders: list[LoaderFacts]
    optimizers: list[OptimizerFacts]
    models: list[ModelFacts]
    device: str
    threads: int
    # Where the script sets them, if it does.
    threads_site: Site | None
    is_compiled: bool
    # The lines on which the rest of a step is spent, each with its share of the step.
    lines: list[tuple[Site, float]] = field(default_factory=list)


@dataclass
class Trace:
    """A script's first steps. The lists hold an item for each."""

    # Checksums of the batches, of the models' whole-number inputs, and of the losses and all weights.
    batches: list[list[int]] = field(default_factory=list)
    inputs: list[int] = field(default_factory=list)
    numbers: list[int] = field(default_factory=list)
    losses: list[list[float]] = field(default_factory=list)
    # How far some of the weights have moved since the start. Only a trace without a reference keeps them.
    updates: list[list[float]] = field(default_factory=list)
    # Against the reference: the losses' largest error, the updates' distance, and the length of the reference's.
    loss_errors: list[float] = field(default_factory=list)
    distances: list[float] = field(default_factory=list)
    lengths: list[float] = field(default_factory=list)
    # The libraries whose global generator gave the same numbers for two batches.
    repeated_streams: list[str] = field(default_factory=list)
    # Likewise once the loaders had begun one more epoch, without the script.
    repeated_epochs: list[str] = field(default_factory=list)
