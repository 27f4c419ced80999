"""benchlib's serving client beside AIPerf's.

python benchmarks/serving_peer.py figures AIPERF GGUF   # on llama-server, which must be on PATH
python benchmarks/serving_peer.py cpu AIPERF            # on the test server, which makes tokens quickly

`figures`: both put the same load on one server, in alternating order. Each ratio is a geometric mean over the rounds,
and should be within 5% of 1. The server's speed may drift between the two, so each ratio is also given with each
client's figure scaled by the server's own timing of those very requests.

`cpu`: the CPU time of a client's whole run, for a large load less that for a small one, divided by the tokens between
them. benchlib's should be no more than AIPerf's.
"""

import argparse
import csv
import json
import re
import resource
import runpy
import socket
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial
from pathlib import Path
from statistics import fmean
from typing import IO, NamedTuple
from urllib.request import urlopen

from benchlib.core.stats import ALPHA, paired_ratio, typical

KNOWN = runpy.run_path(str(Path(__file__).parents[1] / "tests/support/known_server.py"))
MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
# benchlib's names, and AIPerf's.
FIGURES = {
    "output_tokens_per_s": "output_token_throughput",
    "ttft_ms": "time_to_first_token",
    "tpot_ms": "inter_token_latency",
    "latency_ms": "request_latency",
}
PROMPT_TOKENS = 128


class Load(NamedTuple):
    url: str
    tokenizer: str
    streams: int
    requests: int
    tokens: int
    peer_flags: tuple[str, ...] = ()


def run(command: list[object], folder: str) -> float:
    """The CPU seconds of the command and of all the children that it waited for."""
    before = resource.getrusage(resource.RUSAGE_CHILDREN)
    done = subprocess.run(list(map(str, command)), cwd=folder, capture_output=True, text=True)
    after = resource.getrusage(resource.RUSAGE_CHILDREN)
    if done.returncode:
        sys.exit(done.stdout + done.stderr)
    return after.ru_utime + after.ru_stime - before.ru_utime - before.ru_stime


def ours(load: Load) -> dict[str, float]:
    spec = {"kind": "serve", "url": load.url, "model": MODEL, "tokenizer": load.tokenizer, "repeats": 1}
    spec |= {"concurrency": load.streams, "requests": load.requests}
    spec |= {"prompt_tokens": PROMPT_TOKENS, "output_tokens": load.tokens}
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "spec.yaml").write_text(json.dumps(spec))
        seconds = run([sys.executable, "-m", "benchlib", "run", "spec.yaml"], folder)
        (row,) = csv.DictReader(Path(folder, "results/spec/trials.csv").read_text().splitlines())
    return {name: float(row[name]) for name in FIGURES} | {"cpu": seconds}


def theirs(program: str, load: Load) -> dict[str, float]:
    command: list[object] = [program, "profile", "--url", load.url, "--model", MODEL, "--tokenizer", load.tokenizer]
    command += ["--endpoint-type", "chat", "--use-legacy-max-tokens", "--streaming", "--concurrency", load.streams]
    command += ["--request-count", load.requests, "--warmup-request-count", load.streams]
    command += ["--isl", PROMPT_TOKENS, "--osl", load.tokens, "--num-dataset-entries", 100]
    command += ["--extra-inputs", "ignore_eos:true", "--extra-inputs", "temperature:0", "--use-server-token-count"]
    command += load.peer_flags
    # By default it would also poll other ports for telemetry.
    command += ["--no-gpu-telemetry", "--no-server-metrics", "--ui-type", "none", "--artifact-dir", "out"]
    with tempfile.TemporaryDirectory() as folder:
        seconds = run(command, folder)
        found = json.loads(Path(folder, "out/profile_export_aiperf.json").read_text())
    done = found["request_count"]["avg"], found["output_sequence_length"]["avg"]
    assert done == (load.requests, load.tokens), done
    return {name: found[its]["avg"] for name, its in FIGURES.items()} | {"cpu": seconds}


@contextmanager
def serving(command: list[str], log: IO[bytes] | int = subprocess.DEVNULL) -> Iterator[str]:
    with socket.create_server(("127.0.0.1", 0)) as probe:
        port = str(probe.getsockname()[1])
    words = [word.replace("{port}", port) for word in command]
    with subprocess.Popen(words, stdout=log, stderr=log) as server:
        try:
            yield f"http://127.0.0.1:{port}"
        finally:
            server.kill()


def await_health(url: str) -> None:
    for _ in range(120):
        try:
            return urlopen(f"{url}/health").close()
        except OSError:
            time.sleep(0.5)
    sys.exit("llama-server did not start")


def beside_the_server(client: Callable[[Load], dict[str, float]], load: Load, log: Path) -> dict[str, float]:
    """The client's figures, and under `own_` the same from the timings that llama-server logs."""
    found, text = client(load), log.read_text(errors="replace")
    reading, writing = (
        fmean(map(float, re.findall(rf"{label} time = +([\d.]+) ms", text)[-load.requests :]))
        for label in ("prompt eval", "  eval")
    )
    own = [1000 * load.tokens / (reading + writing), reading, writing / (load.tokens - 1), reading + writing]
    return found | {f"own_{name}": value for name, value in zip(FIGURES, own, strict=True)}


def compare_figures(program: str, gguf: str, rounds: int) -> None:
    # AIPerf repeats its prompts from run to run, so the server must remember none. One core is left to the client.
    flags = ["--no-cache-prompt", "--cache-ram", "0", "--threads", "1", "--parallel", "1", "--ctx-size", "512"]
    command, clients, pairs = (
        ["llama-server", "--model", gguf, "--port", "{port}", *flags],
        [ours, partial(theirs, program)],
        [],
    )
    with tempfile.NamedTemporaryFile() as log, serving(command, log) as url:
        await_health(url)
        # llama-server closes a connection after each answer, and AIPerf loses a request that meets it closing.
        load = Load(url, MODEL, streams=1, requests=8, tokens=32, peer_flags=("--connection-reuse-strategy", "never"))
        for number in range(rounds):
            step = -1 if number % 2 else 1
            pairs.append([beside_the_server(each, load, Path(log.name)) for each in clients[::step]][::step])
    for name in FIGURES:
        raw = [mine[name] / other[name] for mine, other in pairs]
        drifts = [mine[f"own_{name}"] / other[f"own_{name}"] for mine, other in pairs]
        plain, steady = (
            "{:.3f} ({:.3f} to {:.3f})".format(*each) for each in (typical(raw), paired_ratio(raw, drifts, ALPHA))
        )
        print(f"{name}: benchlib ÷ AIPerf is {plain}, or {steady} without the server's drift")


def compare_cpu(program: str) -> None:
    with tempfile.TemporaryDirectory() as folder, serving(KNOWN["command"]("--ttft-ms", 500, "--tpot-ms", 10)) as url:
        Path(folder, "tokenizer.json").write_text(KNOWN["tokenizer_json"]())
        Path(folder, "tokenizer_config.json").write_text('{"tokenizer_class": "PreTrainedTokenizerFast"}')
        small, large = (Load(url, folder, streams=64, requests=count, tokens=256) for count in (64, 640))
        tokens = (large.requests - small.requests) * small.tokens
        mine = (ours(large)["cpu"] - ours(small)["cpu"]) / tokens
        other = (theirs(program, large)["cpu"] - theirs(program, small)["cpu"]) / tokens
    print(
        f"CPU for one more token: benchlib {1e6 * mine:.0f} µs, AIPerf {1e6 * other:.0f} µs, ratio {mine / other:.2f}"
    )


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("what", choices=["figures", "cpu"])
    parser.add_argument("aiperf")
    parser.add_argument("gguf", nargs="?")
    parser.add_argument("--rounds", type=int, default=6)
    given = parser.parse_args()
    if given.what == "figures":
        compare_figures(given.aiperf, given.gguf, given.rounds)
    else:
        compare_cpu(given.aiperf)
