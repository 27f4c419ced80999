"""Reading a trace of XLA's instructions, with the compiled program to say what each one is."""

import gzip
import json
import re
from pathlib import Path

from benchlib.ml.contracts.compute import Job, Profile
from benchlib.ml.frameworks._functional import layer_in

_COMPUTATION = re.compile(r"^%(\S+) \(.*?\{$(.*?)^\}", re.MULTILINE | re.DOTALL)
_INSTRUCTION = re.compile(r"%(\S+) = (.*)")
_OPCODE = re.compile(r" ([a-z][a-z-]*)\(")
_COSTLIEST_FIRST = ("convolution", "dot", "reduce-window", "select-and-scatter", "scatter", "gather", "reduce")


def read_profile(folder: Path, program: str, job: Job, steps: int) -> Profile:
    instructions, computations = dict(_INSTRUCTION.findall(program)), dict(_COMPUTATION.findall(program))
    trace, profile = json.loads(gzip.decompress(next(folder.rglob("*.trace.json.gz")).read_bytes())), Profile()
    for event in trace["traceEvents"]:
        if event.get("ph") != "X" or not (text := instructions.get(event["name"])):
            continue
        fused = "".join(computations.get(name, "") for name in re.findall(r"calls=%([\w.-]+)", text))
        opcodes = _OPCODE.findall(fused or text)
        opcode = next((opcode for opcode in _COSTLIEST_FIRST if opcode in opcodes), opcodes[-1])
        # XLA drops the scopes of some instructions that it rewrites.
        scopes = next(iter(re.findall(r'op_name="([^"]*)"', text)), "")
        layer = layer_in(scopes, job)
        profile.events.append(event | {"args": {"layer": layer, "opcode": opcode}})
        if opcode not in ("while", "call", "conditional"):  # their parts have events of their own
            # It also writes a long sum as a window and a gradient as a scatter; the primitive knows better.
            kind = scopes.rpartition("/")[2] if scopes and opcode in ("reduce-window", "scatter") else opcode
            profile.operators.append((kind, layer, event["dur"] / 1e6 / steps))
    return profile
