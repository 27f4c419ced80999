"""A cluster profile's targets.yaml, which maps the names of targets to nodes."""

from pathlib import Path

from benchlib import devices
from benchlib.core.contracts import Refusal
from benchlib.core.devices import ANY_GPU, Node
from benchlib.core.options import POSITIVE, TEXT, whole
from benchlib.spec.document import Pairs, Place, Problems, read_file
from benchlib.spec.values import INVALID, known_spelling, read

TARGETS_FILE = "targets.yaml"
Targets = dict[str, Node]

# The executor puts this into a shell command without quotes.
_GPU_TYPE = TEXT | {"pattern": r"^[A-Za-z0-9_.+-]+\Z", "examples": ["a100"]}
_FIELDS = {"partition": TEXT, "constraint": TEXT, "gpu": _GPU_TYPE}
_FIELDS |= {"cores": whole(1), "memory_gb": POSITIVE, "max_minutes": whole(1)}
_TARGET = {"type": "object", "properties": _FIELDS, "additionalProperties": False}


def profile_targets(profile: Path | None) -> Targets | None:
    if profile and not (profile / TARGETS_FILE).is_file():
        fix = "`benchlib init` writes a profile with --slurm or --cluster"
        raise Refusal(f"{profile}: there is no {TARGETS_FILE} in this folder; {fix}")
    return load_targets(profile / TARGETS_FILE) if profile else None


def load_targets(path: Path) -> Targets:
    """Each device's own name is always among them."""
    problems, targets = Problems(), {name: Node(gpu=None if name == "cpu" else ANY_GPU) for name in devices.known()}
    document = read_file(path, problems)
    named = document.get(known_spelling("targets", document)) if isinstance(document, Pairs) else None
    if not (isinstance(document, Pairs) and isinstance(named, Pairs) and len(document) == 1):
        problems.refuse(
            Place(str(path), 1), "this must hold only `targets:`, and under it lines like `a100: {gpu: a100}`"
        )
    for name, written in named.entries():
        if (fields := read(written, _TARGET, name, problems)) is INVALID:
            continue
        device = devices.spelled(name)
        if device not in (None, name.lower()) or ":" in name:
            plain = (device or name).partition(":")[0]
            problems.add(name.place, f"`{name}` is a spelling of `{plain}`; use that, or a name such as a100")
        elif device == "cpu" and "gpu" in fields:
            problems.add(name.place, "the target `cpu` takes no `gpu`; give this one another name")
        targets[name.lower()] = Node(**({"gpu": ANY_GPU} if device and device != "cpu" else {}) | fields)
    problems.refuse_if_any()
    return targets
