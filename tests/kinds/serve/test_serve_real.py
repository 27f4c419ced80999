"""The shipped serving specs, on real servers."""

import shutil
import subprocess

import psutil
import pytest
from project import CHECKOUT, require
from serving import write_lines

MODEL = "HuggingFaceTB/SmolLM2-135M-Instruct"
PROVEN = {"requests", "client kept up", "token counts", "full answers", "whole prompts"}
QUESTIONS = [
    {"prompt": "What is the capital of France?", "answer": "Paris", "output_tokens": 12},
    {"prompt": "What is the capital of Italy?", "answer": "Oslo", "output_tokens": 12},
]


def run(project, name, **settings):
    """The records of a shipped spec, with some of its settings replaced."""
    project.write(
        "spec.yaml", (CHECKOUT / f"specs/serving/{name}.yaml").read_text().replace("repeats: 3", "repeats: 1")
    )
    settings["questions"] = write_lines(project, "questions.jsonl", *QUESTIONS)
    project.run_warm("spec.yaml", *(word for pair in settings.items() for word in ("--set", "{}={}".format(*pair))))
    assert [each for each in psutil.process_iter(["cwd"]) if each.info["cwd"] == str(project.folder)] == []
    return list(project.records().values())


def test_transformers_serve(project):
    small = {"concurrency": 2, "requests": 2, "warmup": 0, "prompt_tokens": 40, "output_tokens": 8, "threads": 1}
    (record,) = run(project, "transformers", **small)
    found = record["metrics"]
    assert set(record["checks"]) >= PROVEN
    assert (found["output_tokens_per_request"], found["accuracy"]) == (8, 0.5)
    assert found["latency_ms"] == pytest.approx(found["ttft_ms"] + 7 * found["tpot_ms"], rel=0.2)
    assert found["startup_seconds"] > found["ttft_ms"] / 1000


@pytest.fixture(scope="module")
def weights(tmp_path_factory):
    require(shutil.which("llama-server"), "llama.cpp on PATH")
    from gguf_writer import convert  # it imports torch

    folder = tmp_path_factory.mktemp("weights")
    convert(MODEL, folder / "smollm2-f16.gguf")
    subprocess.run(["llama-quantize", "smollm2-f16.gguf", "smollm2-q8_0.gguf", "q8_0"], cwd=folder, check=True)
    return list(folder.iterdir())


@pytest.fixture
def project_with_weights(project, weights):
    for file in weights:
        (project.folder / file.name).hardlink_to(file)
    return project


@pytest.mark.slow
def test_conversations_on_llama_server(project_with_weights):
    project = project_with_weights
    for record in run(project, "conversations", conversation_turns=3, requests=3, warmup=0, output_tokens=12):
        assert set(record["checks"]) >= {*PROVEN, "no cached prompts"}
    cached, uncached = (
        {name: float(value) for name, value in row.items() if "_turn_" in name} for row in project.table("trials")
    )
    cached, uncached = sorted([cached, uncached], key=lambda row: -row["cached_tokens_turn_3"])
    for turn in (2, 3):
        before = cached[f"input_tokens_turn_{turn - 1}"]
        assert (
            cached[f"input_tokens_turn_{turn}"] > before + 128 + 10 and cached[f"cached_tokens_turn_{turn}"] >= before
        )
        assert uncached[f"cached_tokens_turn_{turn}"] == 0 < uncached[f"ttft_turn_{turn}_ms"]


@pytest.mark.slow
def test_llama_server(project_with_weights):
    project = project_with_weights
    records = run(project, "llama-cpp", requests=4, output_tokens=12, prefix_tokens=96)
    assert len(records) == 4
    for record in records:
        assert set(record["checks"]) >= {*PROVEN, "no cached prompts"}
        assert (record["metrics"]["output_tokens_per_request"], record["metrics"]["accuracy"]) == (12, 0.5)
        assert record["metrics"]["cached_tokens_per_request"] >= 96
