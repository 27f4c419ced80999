"""ResNet-50 on a GPU, by benchlib and by loops written by hand: `python -m benchmarks.card_loops`."""

import time
from collections.abc import Callable

import torch
import torchvision

from benchmarks.rivals import run

BATCH, SECONDS = 64, 1
LAYOUTS = {"contiguous": torch.contiguous_format, "channels_last": torch.channels_last}
COMMON = {"target": "cuda", "repeats": 1, "model": {"name": "torchvision", "architecture": "resnet50"}}
STEP = COMMON | {"kind": "step", "batch_size": BATCH, "precision": "bfloat16", "matrix": {"memory_format": [*LAYOUTS]}}
INFERENCE = COMMON | {
    "kind": "inference",
    "dataset": {"name": "random", "samples": 64, "size": 224},
    "batch_size": 1,
    "precision": "float16",
    "matrix": {"runtime": ["eager"]},
    "include": [{"runtime": "compiled", "compile_mode": "reduce-overhead"}],
}


def milliseconds(call: Callable[[], object]) -> float:
    for seconds in (SECONDS / 2, SECONDS):  # the first is the warm-up
        call()
        torch.cuda.synchronize()
        calls, started = 0, time.perf_counter()
        while time.perf_counter() < started + seconds:
            call()
            calls += 1
        torch.cuda.synchronize()
    return 1000 * (time.perf_counter() - started) / calls


def step_by_hand(layout: torch.memory_format) -> float:
    torch.backends.cudnn.benchmark = True
    model = torchvision.models.resnet50().to("cuda", memory_format=layout)
    optimizer = torch.optim.SGD(model.parameters(), lr=0, momentum=0.9)
    images = torch.randn(BATCH, 3, 224, 224).to("cuda", memory_format=layout)
    labels = torch.arange(BATCH, device="cuda")

    def step() -> None:
        optimizer.zero_grad()
        with torch.autocast("cuda", torch.bfloat16):
            loss = torch.nn.CrossEntropyLoss()(model(images), labels)
        loss.backward()
        optimizer.step()

    return milliseconds(step)


@torch.inference_mode()
def inference_by_hand() -> list[float]:
    """Eagerly and as a graph of the eager kernels, each from the host's memory and back."""
    torch.backends.cudnn.benchmark = False
    model, image = torchvision.models.resnet50().eval().to("cuda", torch.half), torch.randn(1, 3, 224, 224).half()
    eager, on_card = milliseconds(lambda: model(image.cuda()).cpu()), image.cuda()
    with torch.cuda.graph(graph := torch.cuda.CUDAGraph()):
        scores = model(on_card)
    return [eager, milliseconds(lambda: (on_card.copy_(image), graph.replay(), scores.cpu()))]


if __name__ == "__main__":
    trials = run(step=STEP, inference=INFERENCE).trials
    ours = [*(1000 * trials["step"].seconds_per_batch), *trials["inference"].latency_ms]
    by_hand = [*map(step_by_hand, LAYOUTS.values()), *inference_by_hand()]
    names = [*(f"step, {each}" for each in LAYOUTS), "inference, eager", "inference, graph"]
    for name, first, second in zip(names, ours, by_hand, strict=True):
        print(f"| {name} | {first:.3g} | {second:.3g} |")
