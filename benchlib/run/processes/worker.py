"""The first code in a task's interpreter.

python -P worker.py MODULE:FUNCTION TASK OUTCOME IMPORTS    does one task
python -P worker.py serve DESCRIPTOR FOLDER MODULE...       forks for each
"""

import gc
import importlib
import importlib.util
import json
import os
import sys
from dataclasses import asdict
from pathlib import Path

if sys.argv[1:2] == ["serve"]:
    gc.disable()  # imports make few cycles, and many objects to search for them

if "benchlib" not in sys.modules:
    # The spec may name an interpreter without benchlib. Adding ours to its path would bring our libraries too.
    _spec = importlib.util.spec_from_file_location("benchlib", Path(__file__).parents[2] / "__init__.py")
    assert _spec and _spec.loader
    sys.modules["benchlib"] = importlib.util.module_from_spec(_spec)
    _spec.loader.exec_module(sys.modules["benchlib"])

from benchlib.core.tasks import Task
from benchlib.measure.launch import attempt
from benchlib.run.processes.forking import serve
from benchlib.run.processes.import_log import log_imports


def main() -> None:
    if sys.argv[1] == "serve":
        sys.argv[1:] = serve(int(sys.argv[2]), Path(sys.argv[3]), sys.argv[4:])
    reference, task_file, outcome_file, imports_file = sys.argv[1:]
    log_imports(Path(imports_file))
    module, _, function = reference.partition(":")
    task = Task(**json.loads(Path(task_file).read_bytes()))
    outcome = attempt(lambda: getattr(importlib.import_module(module), function)(task))
    Path(outcome_file).write_text(json.dumps(asdict(outcome)))
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(0)  # a loader's leftover threads must not hold the process open


if __name__ == "__main__":
    main()
