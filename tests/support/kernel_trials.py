"""Many kernel trials, as forks of one process that has imported torch, without the workflow."""

import json
import os
import subprocess
import sys
import tempfile
from dataclasses import asdict
from pathlib import Path

from benchlib.core.tasks import Outcome, Task

TESTS = Path(__file__).parent


def measure_all(cases, python=sys.executable, folder=TESTS, earlier=None):
    """Each case is a trial's settings, with `kernel` as in a spec. Gives their outcomes under the same keys."""
    from compute_trial import settings_of

    tasks = []
    for case in cases.values():
        name, options = case["kernel"]["name"], {f"kernel.{key}": value for key, value in case["kernel"].items()}
        del options["kernel.name"]
        settings = settings_of("kernel", **{"min_seconds": 0.02} | case | {"kernel": name} | options)
        tasks.append(
            asdict(Task("kernel", settings, str(folder), seed=case.get("seed", 0), earlier_metrics=earlier or {}))
        )
    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "tasks").write_text(json.dumps(tasks))
        variables = {"OMP_NUM_THREADS": "1", "TMPDIR": scratch, "PYTHONPATH": str(TESTS.parents[1])}
        subprocess.run([python, __file__, scratch], env=os.environ | variables, check=True)
        outcomes = json.loads(Path(scratch, "outcomes").read_text())
    return {key: Outcome(**outcome) for key, outcome in zip(cases, outcomes, strict=True)}


if __name__ == "__main__":
    import importlib

    from benchlib.core.contracts import DYNAMO
    from benchlib.devices.cpu.preloading import INHERITED
    from benchlib.kinds.kernel import COMPONENT
    from benchlib.kinds.kernel.trial import measure

    INHERITED.folder = scratch = Path(sys.argv[1])  # so that they share the machine's peaks
    outcomes, cores = [], os.sched_getaffinity(0)
    for task in (Task(**each) for each in json.loads((scratch / "tasks").read_text())):
        needs = COMPONENT.needs(task.settings, task.folder)
        os.environ |= needs.variables
        list(map(importlib.import_module, [*needs.preload, DYNAMO]))
        outcomes.append(asdict(measure(task)))
        os.sched_setaffinity(0, cores)
    (scratch / "outcomes").write_text(json.dumps(outcomes))
