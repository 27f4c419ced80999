"""Code under test may patch the clock, as test fixtures do. A trial's own clock must not follow."""

import pytest

PATCHES = {
    "frozen": "import freezegun; freezegun.freeze_time('2024-02-29').start()",
    "ticking": "import freezegun; freezegun.freeze_time('2024-02-29', auto_tick_seconds=2).start()",
    "mocked": "from unittest import mock; mock.patch.multiple(time, perf_counter=int, process_time=int).start()",
}
CODE = """
import time
{patch}

def due():
    time.sleep(0.003)

def product(first, second):
    due()
    return first @ second

def batches():
    import numpy

    for _ in range(20):
        yield due() or numpy.zeros(1)
"""
SPECS = {
    "function": "function: own.py:due\nmin_seconds: 0.05",
    "kernel": "kernel: {name: gemm, m: 8, n: 8, k: 8}\noperator: own.py:product\nmin_seconds: 0.05",
    "loader": "loader: own.py:batches\nbatch_size: 1",
}


@pytest.mark.parametrize(
    ("kind", "patch"), [*(("function", patch) for patch in PATCHES), ("kernel", "ticking"), ("loader", "mocked")]
)
def test_a_patched_clock_changes_no_time(project, kind, patch):
    project.write("own.py", CODE.format(patch=PATCHES[patch]))
    project.write("spec.yaml", f"kind: {kind}\nrepeats: 1\n{SPECS[kind]}")
    project.run_warm()
    (metrics,) = (record["metrics"] for record in project.records().values())
    seconds = 1 / metrics["samples_per_s"] if kind == "loader" else metrics["seconds_per_call"]
    assert 0.003 <= seconds < 0.05
