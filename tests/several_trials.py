"""Several trials of one loader's library, forked from an interpreter that imports it once."""

import json
import os
import subprocess
import sys
from dataclasses import asdict
from pathlib import Path


def outcomes(project, tasks):
    """Of tasks from `below_workflow.loader_task`, whatever their status."""
    from benchlib.components import environments

    file = project.write(".tasks", json.dumps(list(map(asdict, tasks))))
    python = environments.python_of(tasks[0].settings["loader"]) or sys.executable
    variables = os.environ | tasks[0].variables | {"OMP_NUM_THREADS": "1", "PYTHONPATH": str(Path(__file__).parents[1])}
    subprocess.run([python, __file__, file], check=True, env=variables, timeout=300)
    return [json.loads(Path(f"{file}{number}").read_text()) for number in range(len(tasks))]


if __name__ == "__main__":
    import torch  # noqa: F401

    from benchlib.core.tasks import Task
    from benchlib.kinds.loader.trial import measure

    for number, task in enumerate(json.loads(Path(sys.argv[1]).read_text())):
        if not os.fork():
            Path(f"{sys.argv[1]}{number}").write_text(json.dumps(asdict(measure(Task(**task)))))
            os._exit(0)
        os.wait()
