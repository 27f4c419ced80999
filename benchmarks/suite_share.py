"""How much of the default suite's time after conversion is measured work: `python -m benchmarks.suite_share [DIR]`."""

import sys
import tempfile
import time
from collections import Counter
from datetime import datetime
from pathlib import Path

from benchlib.core.tasks import TIMED
from benchlib.store.files import read_json
from benchmarks.clock import BENCHLIB, cost

SPECS = Path(__file__).parents[1] / "specs"


def shares(folder: Path) -> None:
    """The folder must be new."""
    whole, ended = cost([*BENCHLIB, "run", str(SPECS), "-d", "."], folder).seconds, time.time()
    records = list(map(read_json, folder.glob("results/trials/*.json")))
    after = ended - min(datetime.fromisoformat(each["started"]).timestamp() for each in records)
    measured, in_trials = Counter(), Counter()
    for each in records:
        warm_up = sum(each["metrics"].get(name, 0) for name in ("warmup_seconds", "setup_seconds"))
        measured[each["kind"]] += warm_up + sum(end - start for start, end in each["series"][TIMED])
        in_trials[each["kind"]] += each["duration_seconds"]
    for kind in sorted(measured):
        print(f"{kind}: {measured[kind]:.0f} s measured, of {in_trials[kind]:.0f} s in trials and their servers")
    print(f"outside trials: {after - in_trials.total():.0f} s")
    print(f"{measured.total() / after:.0%} of {after:.0f} s; with conversion {whole:.0f} s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        shares(Path(sys.argv[1] if sys.argv[1:] else scratch))
