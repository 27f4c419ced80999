"""benchlib's samples/s beside a hand-written loop over the same library and files.

python benchmarks/plain_loop.py [ROUNDS [LOADER…]]

A real run converts the data and leaves its trial's order. That trial and the loop then run in forks of one process that
has imported torch, and take turns of a batch, or of 2 ms, each with its clock stopped during the other's turn. A shared
machine's speed can swing by a third within a second, so that whole epochs in turn cannot tell 3%.
"""

import importlib
import os
import subprocess
import sys
import tempfile
import time
import traceback
from functools import partial
from multiprocessing import Pipe
from pathlib import Path

from benchlib.components import registry
from benchlib.components.extras import python_of
from benchlib.core.clock import time as trial_time
from benchlib.core.stats import paired_ratio
from benchlib.core.tasks import Task
from benchlib.kinds.loader.trial import measure
from benchlib.ml import catalog
from benchlib.ml.loading.tally import Tally
from benchlib.store.files import read_json

SPEC = "kind: loader\ndataset: {name: random, samples: 1024, size: 256}\nrepeats: 1\nloader: "
# Left to itself, glibc gives a batch's pages back or keeps them by the luck of the heap's layout, on either side.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 30), "MALLOC_MMAP_THRESHOLD_": str(1 << 25)}
SHORTEST_TURN_SECONDS = 0.002
START = """
import glob, io, time, numpy, torch
from PIL import Image

Image.preinit()

def pixels(file):
    return numpy.asarray(Image.open(file).resize((224, 224), Image.BILINEAR)).transpose(2, 0, 1).copy()

files = glob.glob("results/data/*/payload/*/*")
"""
LOADERS = {
    "pytorch": """
class Images:
    def __len__(self):
        return len(files)
    def __getitem__(self, index):
        return pixels(files[index]), 0

loader = torch.utils.data.DataLoader(Images(), 64, shuffle=True)
""",
    "webdataset": """
import webdataset as wds

samples = wds.WebDataset(glob.glob("results/data/*/payload/*.tar"), shardshuffle=24).shuffle(1000)
samples = samples.map(lambda sample: (pixels(io.BytesIO(sample["data"])), int(sample["cls"])))
loader = wds.WebLoader(samples.batched(64, collation_fn=torch.utils.data.default_collate), batch_size=None)
""",
    "torchdata": """
from torchdata import nodes

node = nodes.Batcher(nodes.SamplerWrapper(torch.utils.data.RandomSampler(files)), 64, drop_last=False)
node = nodes.Mapper(node, lambda indices: torch.utils.data.default_collate([(pixels(files[i]), 0) for i in indices]))
loader = nodes.Loader(node)
""",
}
END = """
samples, started = 0, time.perf_counter()
for inputs, _ in loader:
    samples += len(inputs)
    pass_turn()
rate = samples / (time.perf_counter() - started)
"""


def ours(task: Task, pass_turn) -> float:
    def in_turns(batches):
        for batch in batches:
            yield batch
            pass_turn()

    take = Tally.take
    Tally.take = lambda tally, batches, *rest: take(tally, in_turns(batches), *rest)
    return measure(task).metrics["samples_per_s"]


def plain(code: str, pass_turn) -> float:
    exec(code + END, names := {"pass_turn": pass_turn})
    return names["rate"]


def start(work):
    """A fork that runs only between a message to it and its answer: None for a batch, and at last its rate."""
    near, far = Pipe()
    if os.fork():
        far.close()
        return near
    clock, waited, resumed = time.perf_counter, 0.0, 0.0
    time.perf_counter = trial_time.perf_counter = lambda: clock() - waited

    def pass_turn() -> None:
        nonlocal waited, resumed
        if (paused := clock()) > resumed + SHORTEST_TURN_SECONDS:
            far.send(None)
            far.recv()
            waited += (resumed := clock()) - paused

    try:
        far.recv()
        far.send(work(pass_turn))
    except Exception:
        traceback.print_exc()
    finally:
        os._exit(0)


def in_rounds(sides, rounds: int) -> list[list[float]]:
    """The rates of each side."""
    rates: list[list[float]] = [[] for _ in sides]
    for number in range(rounds):
        running = {place: start(sides[place]) for place in sorted(range(len(sides)), reverse=number % 2)}
        while running:
            for place, side in list(running.items()):
                side.send(None)
                if rate := side.recv():
                    rates[place].append(rate)
                    del running[place]
                    os.wait()
    return rates


def alternate(title: str, code: str, rounds: int) -> None:
    """The trial of the run in the current folder, against `code`, which makes `loader`."""
    (order,) = Path("results/.state/run/round").glob("*.json")
    task = Task(**read_json(order)[0]["task"])
    importlib.import_module("torch")
    registry.import_libraries(catalog.loader(task.settings["loader"]))
    rates = in_rounds([partial(ours, task), partial(plain, code)], rounds)
    ratio = "{:.3f} (95% interval {:.3f} to {:.3f})".format(*paired_ratio(*rates, 0.05))
    print(f"{title}: benchlib ÷ plain loop: {ratio}", flush=True)


def compare(loader: str, rounds: str, folder: Path) -> None:
    (folder / "spec.yaml").write_text(SPEC + loader)
    subprocess.run([sys.executable, "-m", "benchlib", "run", "spec.yaml"], cwd=folder, check=True, capture_output=True)
    environment = os.environ | {"PYTHONPATH": str(Path(__file__).absolute().parents[1]), "TMPDIR": str(folder)}
    command = [python_of(loader) or sys.executable, Path(__file__).absolute(), "--alternate", loader, rounds]
    subprocess.run(command, cwd=folder, env=environment | STEADY_HEAP, check=True)


if __name__ == "__main__":
    if sys.argv[1:2] == ["--alternate"]:
        alternate(sys.argv[2], START + LOADERS[sys.argv[2]], int(sys.argv[3]))
        sys.exit()
    for name in sys.argv[2:] or LOADERS:
        with tempfile.TemporaryDirectory() as scratch:
            compare(name, sys.argv[1] if sys.argv[1:] else "16", Path(scratch))
