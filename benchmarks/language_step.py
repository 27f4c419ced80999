"""distilgpt2's step by benchlib over that of a hand-written loop. The aim is 0.97 to 1.03.

python benchmarks/language_step.py [pytorch | pytorch-compiled] [ROUNDS]

benchlib's side is a trial's own model, batches, step and clock. The two sides take turns in one process, in the order
ABBA, since the machine's speed drifts. Both keep the model's dropout, and update by SGD at a rate of 0.
"""

import os
import sys
import time
from collections.abc import Callable
from itertools import cycle
from pathlib import Path

import torch
import transformers

from benchlib.components import registry
from benchlib.core import stats
from benchlib.core.tasks import Task
from benchlib.kinds.step.subject import Subject
from benchlib.measure.ranks import Group
from benchlib.measure.timing import time_calls
from benchlib.ml import catalog

REPOSITORY, BATCH, LENGTH = "distilbert/distilgpt2", 2, 64
# Left to itself, glibc gives large arrays' pages back or keeps them by the luck of the heap's layout, on either side.
STEADY_HEAP = {"MALLOC_TRIM_THRESHOLD_": str(1 << 33), "MALLOC_MMAP_MAX_": "0"}


def by_benchlib(framework: str) -> Callable[[], float]:
    settings = {name: option.default for name, option in registry.kind("step").options.items()}
    settings |= {"model": "huggingface", "model.repository": REPOSITORY, "model.revision": "main", "model.config": None}
    settings |= {"sequence_length": LENGTH, "batch_size": BATCH, "learning_rate": 0, "optimizer.momentum": 0.9}
    subject = Subject(Task("step", settings, "."))
    trainer = catalog.framework(framework).open(subject.job, "cpu", torch.get_num_threads())
    batches = cycle(list(map(trainer.place, subject.batches(0))))
    return lambda: time_calls(lambda: trainer.step(next(batches)), trainer.wait, Group(0, 1, Path()), 0, 1).seconds


def by_hand(framework: str) -> Callable[[], float]:
    model = transformers.AutoModelForCausalLM.from_pretrained(REPOSITORY).train()
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)
    tokens = torch.randint(model.config.vocab_size, (BATCH, LENGTH))
    run = torch.compile(model) if framework == "pytorch-compiled" else model

    def seconds() -> float:
        for _ in range(2):  # the first is the warm-up, as on benchlib's side
            started = time.perf_counter()
            optimizer.zero_grad()
            run(input_ids=tokens, labels=tokens, use_cache=False).loss.backward()
            optimizer.step()
        return time.perf_counter() - started

    return seconds


def compare(framework: str = "pytorch", rounds: str = "10") -> None:
    ours, theirs = by_benchlib(framework), by_hand(framework)
    times: dict[Callable[[], float], list[float]] = {ours: [], theirs: []}
    for side in times:  # they may compile
        side()
    for side in (ours, theirs, theirs, ours) * int(rounds):
        times[side].append(side())
    ratio, seconds = stats.paired_ratio(times[ours], times[theirs], stats.ALPHA), stats.typical(times[theirs]).value
    print(f"| {framework} | {seconds:.3g} s | {ratio.value:.3f} | {ratio.low:.3f} to {ratio.high:.3f} |")


if __name__ == "__main__":
    if not STEADY_HEAP.items() <= os.environ.items():
        os.execve(sys.executable, sys.orig_argv, os.environ | STEADY_HEAP)
    compare(*sys.argv[1:])
