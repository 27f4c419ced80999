"""Each option is declared once; validation, the JSON Schema and `benchlib list` derive from that."""

from dataclasses import dataclass
from typing import Any

Schema = dict[str, Any]

# Numbers and booleans count as text here: they are passed on exactly as typed.
TEXT: Schema = {"type": ["string", "number", "boolean"]}
FLAG: Schema = {"type": "boolean"}
POSITIVE: Schema = {"type": "number", "exclusiveMinimum": 0}
NOT_NEGATIVE: Schema = {"type": "number", "minimum": 0}
FRACTION: Schema = {"type": "number", "minimum": 0, "exclusiveMaximum": 1}
# 0.94, 94 or 94%. It is read as the first.
SHARE: Schema = {
    "type": ["number", "string"],
    "format": "share",
    "pattern": r"^(\d+\.?\d*|\.\d+) ?%$",
    "exclusiveMinimum": 0,
    "maximum": 100,
}
# Arrivals a second, or this word for a search.
HIGHEST = "highest"
RATE: Schema = {
    "type": ["number", "string"],
    "format": "rate",
    "pattern": f"^{HIGHEST}$",
    "exclusiveMinimum": 0,
    "examples": [f"2.5, or as {HIGHEST}"],
}


def whole(minimum: int, maximum: int | None = None) -> Schema:
    return {"type": "integer", "minimum": minimum} | ({} if maximum is None else {"maximum": maximum})


def choice(*values: str, **synonyms: str) -> Schema:
    return {"enum": list(values)} | ({"synonyms": synonyms} if synonyms else {})


def list_of(items: Schema, at_least: int = 0) -> Schema:
    return {"type": "array", "items": items, "minItems": at_least}


@dataclass(frozen=True)
class Option:
    schema: Schema
    help: str
    default: Any = None
    required: bool = False
    # A path, or a way to fill one, is left out of a trial's key, which covers the content instead.
    is_path: bool = False
    # For a component: the package that holds the built-in ones.
    family: str | None = None
    # It is applied to the results, so a change measures nothing again, and it is never an axis.
    only_reported: bool = False
    # Whether `{name}` may stand for it in a command.
    is_placeholder: bool = True


def extent(summary: str) -> Option:
    """A size that a kernel has to be given."""
    return Option(whole(1, 2**40), summary, required=True)


COMMON_OPTIONS = {
    "timeout": Option(
        {"type": "number", "exclusiveMinimum": 0, "maximum": 10_000_000}, "Seconds allowed per trial.", 3600
    ),
    "threads": Option(whole(1, 4096), "Threads for OpenMP and BLAS. Default: every usable core."),
    "seed": Option(whole(0, 2**31), "Seeds the order of trials and of samples.", 0),
    "env": Option({"type": "object", "additionalProperties": TEXT}, "Environment variables."),
    "python": Option(TEXT, "The interpreter: a path, or a name on PATH.", is_path=True),
    "packages": Option(
        {"type": ["string", "array"], "items": TEXT},
        "What pip installs in front of the interpreter's own packages, such as orjson==3.8.3.",
        is_placeholder=False,
    ),
    "source": Option(TEXT, "The import root of your code.", is_path=True),
    "inputs": Option(
        list_of(TEXT),
        "Files, folders or globs whose content the result depends on.",
        is_path=True,
        is_placeholder=False,
    ),
    "target": Option(TEXT, "The device: cpu, cuda, cuda:N, or a name from a cluster's profile.", "cpu"),
}

# For the kinds whose trials run benchlib's own Python code.
WORKER_OPTIONS = {
    **COMMON_OPTIONS,
    "fork_server": Option(FLAG, "Whether a trial starts as a fork of a process that has imported torch.", True),
}

TURNS = Option(FLAG, "Whether rivals take turns of some milliseconds. Default: on the CPU, wherever that is sound.")

GPU_OPTIONS = {
    "tf32": Option(FLAG, "Whether a GPU may round the inputs of float32 products to TF32.", False),
    "cudnn_benchmark": Option(FLAG, "Whether cuDNN tries its algorithms on each new shape.", False),
}

MEMORY_FORMAT = Option(
    choice(
        "contiguous",
        "channels_last",
        **dict.fromkeys(("nchw", "channelsfirst", "contiguousformat"), "contiguous"),
        nhwc="channels_last",
    ),
    "How images and filters lie in memory. Default: as they come.",
)

LIMIT = Option(whole(1), "Take a seeded subset of this many samples.")
PRECISION = choice("float32", "bfloat16", "float16", fp32="float32", bf16="bfloat16", fp16="float16")
SHAPE = list_of(whole(1, 2**31), at_least=1)
OWN_KERNEL = {
    "shapes": Option(list_of(SHAPE, at_least=1), "Of its inputs, such as [[64, 512], [512]]."),
    "make_inputs": Option({}, "In place of `shapes`: gives the arguments of one call, as file.py:name."),
    "outputs": Option({}, "The positions or keywords of the arguments that it writes to."),
    "reference": Option(TEXT, "A function that gives the right result, as file.py:name."),
    "flops": Option(TEXT, "The operations of one call, or a function of the kernel's options that gives them."),
    "bytes": Option({}, "What one call reads and writes, or a function of the kernel's options that gives that."),
}
