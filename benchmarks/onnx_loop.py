"""benchlib's latency of all-MiniLM-L6-v2 in ONNX Runtime, beside a hand-written loop's. The aim is within 5% of 1.

python -m benchmarks.onnx_loop [ROUNDS [BATCH_SIZE…]]

The loop exports the encoder itself, and pools in NumPy. It and benchlib's trial run in forks of one process, on one
thread, and take turns of a batch as in plain_loop.py. Each times one pass over the same tokenised sentences.
"""

import json
import os
import random
import sys
import tempfile
import time
from dataclasses import replace
from functools import partial
from pathlib import Path
from statistics import geometric_mean

from benchlib.core.stats import paired_ratio
from benchlib.plan.planner import make_plan
from benchlib.spec.load import load_specs
from benchlib.store.paths import Store
from benchmarks.plain_loop import in_rounds

MODEL, SENTENCES = "sentence-transformers/all-MiniLM-L6-v2", 128
WORDS = "the a train garden was came late never before rain committee surprised old near and of with slowly"
NAMES = ["input_ids", "attention_mask", "token_type_ids"]


def sentences() -> list[str]:
    lot = random.Random(0)
    return [" ".join(lot.choices(WORDS.split(), k=lot.randint(5, 30))) for _ in range(SENTENCES)]


def export(file: Path, _pass_turn) -> float:
    import torch
    import transformers

    model, tokenizer = (each.from_pretrained(MODEL) for each in (transformers.AutoModel, transformers.AutoTokenizer))
    example = tokenizer(sentences()[:2], padding=True, return_tensors="pt")
    shapes = {name: dict.fromkeys((0, 1), torch.export.Dim.DYNAMIC) for name in NAMES}
    inputs = {name: example[name] for name in NAMES}
    torch.onnx.export(model.eval(), (), file, kwargs=inputs, input_names=NAMES, dynamic_shapes=shapes, verbose=False)
    return 1


def by_hand(file: Path, batch_size: int, pass_turn) -> float:
    import numpy as np
    import onnxruntime
    import transformers

    tokenizer, texts = transformers.AutoTokenizer.from_pretrained(MODEL), sentences()
    parts = (texts[start : start + batch_size] for start in range(0, len(texts), batch_size))
    batches = [dict(tokenizer(part, padding=True, return_tensors="np")) for part in parts]
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = 1
    session = onnxruntime.InferenceSession(file, options)
    wanted = [session.get_outputs()[0].name]

    def embed(batch):
        mask = batch["attention_mask"][:, :, None].astype("float32")
        vectors = (session.run(wanted, batch)[0] * mask).sum(1) / mask.sum(1)
        return vectors / np.linalg.norm(vectors, axis=1, keepdims=True)

    for batch in batches:
        embed(batch)
    pass_turn()
    started = time.perf_counter()
    for batch in batches:
        embed(batch)
        pass_turn()
    return 1000 * (time.perf_counter() - started) / len(batches)


def ours(task, pass_turn) -> float:
    from benchlib.kinds.inference import sequential
    from benchlib.kinds.inference.trial import measure

    timed, time_passes = sequential.timed, sequential.time_passes

    def in_turns(*arguments):
        sequential.timed = lambda *call: (pass_turn(), timed(*call))[1]
        return time_passes(*arguments)

    sequential.time_passes = in_turns
    return measure(task).metrics["latency_ms"]


def compare(folder: Path, batch_size: int, rounds: int) -> None:
    if SENTENCES % batch_size:
        sys.exit(f"the batch size must divide {SENTENCES}")
    spec = {"kind": "inference", "dataset": {"name": "text", "path": "sentences.txt"}, "runtime": "onnx"}
    spec |= {"model": {"name": "huggingface", "repository": MODEL}, "batch_size": batch_size, "min_seconds": 0}
    (file := folder / "spec.yaml").write_text(json.dumps(spec))
    task = make_plan(load_specs([file]), Store(folder)).rounds[0].trials[0][0].identity.task
    task, times = replace(task, kept=str(folder / f"kept-{batch_size}")), [[], []]
    for number in range(rounds):
        sides = [partial(ours, task), partial(by_hand, folder / "encoder.onnx", batch_size)]
        step = -1 if number % 2 else 1
        for own, (found,) in zip(times, in_rounds(sides[::step], 1)[::step], strict=True):
            own.append(found)
        print(f"batch {batch_size}: benchlib {times[0][-1]:.2f} ms, the loop {times[1][-1]:.2f} ms", flush=True)
        task.earlier_metrics = {"setup_seconds": 0}  # later rounds take the first one's export, as in a real run
    value, low, high = paired_ratio(*times, 0.05)
    interval = f" (95% interval {low:.3f} to {high:.3f})" if high else ""
    print(f"batch {batch_size}: benchlib ÷ the loop: {value:.3f}{interval}, at {geometric_mean(times[1]):.2f} ms")


if __name__ == "__main__":
    os.environ |= {"OMP_NUM_THREADS": "1", "ORT_DISABLE_TELEMETRY": "1", "HF_HUB_DISABLE_PROGRESS_BARS": "1"}
    import transformers.modeling_utils  # noqa: F401 (once for all forks)

    with tempfile.TemporaryDirectory() as scratch:
        Path(scratch, "sentences.txt").write_text("\n".join(sentences()))
        in_rounds([partial(export, Path(scratch, "encoder.onnx"))], 1)
        for size in sys.argv[2:] or (1, 16):
            compare(Path(scratch), int(size), int(sys.argv[1]) if sys.argv[1:] else 5)
