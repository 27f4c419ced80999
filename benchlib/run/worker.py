"""The first code in a task's fresh interpreter: `python -P worker.py MODULE:FUNCTION TASK OUTCOME IMPORTS`."""

import importlib
import importlib.util
import json
import os
import sys
import traceback
from dataclasses import asdict
from pathlib import Path

if "benchlib" not in sys.modules:
    # The spec may name an interpreter without benchlib. Adding ours to its path would bring our libraries too.
    _spec = importlib.util.spec_from_file_location("benchlib", Path(__file__).parents[1] / "__init__.py")
    assert _spec and _spec.loader
    sys.modules["benchlib"] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules["benchlib"])

from benchlib.core.contracts import Invalid, Outcome, Task, Unsupported
from benchlib.run.imports import log_imports


def _attempt(reference: str, task: Task) -> Outcome:
    module, _, function = reference.partition(":")
    try:
        outcome: Outcome = getattr(importlib.import_module(module), function)(task)
    except Invalid as fault:
        return Outcome("invalid", str(fault))
    except Unsupported as limit:
        return Outcome("unsupported", str(limit))
    except Exception as error:
        traceback.print_exc()
        # A DataLoader re-raises a worker's error with its whole traceback; the cause is on the last line.
        reason = f"{type(error).__name__}: {error}".strip(": \n")
        reason = reason.splitlines()[-1] if "Traceback" in reason else " ".join(reason.split())
        return Outcome("error", reason)
    return outcome


def main() -> None:
    reference, task_file, outcome_file, imports_file = sys.argv[1:]
    log_imports(Path(imports_file))
    outcome = _attempt(reference, Task(**json.loads(Path(task_file).read_bytes())))
    Path(outcome_file).write_text(json.dumps(asdict(outcome)))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # a loader's leftover threads must not hold the process open


if __name__ == "__main__":
    main()
