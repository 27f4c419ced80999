"""What sampling the machine costs a trial.

python benchmarks/telemetry_cost.py
A workload keeps every core busy, and the recorder is on in every other short turn, so that both meet the same drift.
"""

import subprocess
import sys
import time

from benchlib.core import stats
from benchlib.run.telemetry import Recorder

TURN_SECONDS, ROUNDS = 1.1, 20
# Each is started afresh for a turn, as a trial is, and prints its rate. All threads meet after each product.
WORKLOADS = {
    "matrix products on all cores": """
import numpy as np
matrix = np.ones((256, 256), "float32")
def call(): matrix @ matrix
""",
    "page faults on one core": """
import mmap
def call():
    with mmap.mmap(-1, 1 << 20) as pages:
        pages[::4096] = bytes(256)
""",
}
LOOP = f"""
import time
calls, started = 0, time.perf_counter()
while (seconds := time.perf_counter() - started) < {TURN_SECONDS}:
    call()
    calls += 1
print(calls / seconds)
"""


def rate(workload: str) -> float:
    return float(subprocess.check_output([sys.executable, "-c", workload + LOOP]))


def watched(workload: str, shares: list[float]) -> float:
    with Recorder([]):
        worked, own, started = time.process_time(), time.thread_time(), time.perf_counter()
        result = rate(workload)
        shares.append((time.process_time() - worked - time.thread_time() + own) / (time.perf_counter() - started))
    return result


if __name__ == "__main__":
    print("| workload | rate with ÷ without | 95% interval | sampler, % of a core |")
    print("|---|---|---|---|")
    for title, workload in WORKLOADS.items():
        ratios, shares = [], []
        for _ in range(ROUNDS):
            first, second, third, fourth = rate(workload), *(watched(workload, shares) for _ in "12"), rate(workload)
            ratios.append((second * third / first / fourth) ** 0.5)
        ratio, share = stats.typical(ratios), 100 * stats.mean(shares).value
        print(f"| {title} | {ratio.value:.3f} | {ratio.low:.3f} to {ratio.high:.3f} | {share:.2f} |", flush=True)
