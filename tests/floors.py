"""What `make test-floors` runs in an empty folder: the default suite, and the extras that it leaves out."""

import csv
import json
import subprocess
import sys
from pathlib import Path

import known_server
import transformers

INFERENCE = "kind: inference\ndataset: digits\n"
SPECS = {
    "onnx": "model: convnet\nmatrix: {runtime: [onnx, onnx-int8]}",
    "loadgen": "model: convnet\nscenario: SingleStream",
    "huggingface": "model: {name: huggingface, repository: ./tiny}\nimage_size: 32",
}

config = transformers.ResNetConfig(embedding_size=8, hidden_sizes=[8], depths=[1], num_labels=10)
transformers.ResNetForImageClassification(config).save_pretrained("tiny")
transformers.ConvNextImageProcessor().save_pretrained("tiny")
specs = sorted((Path(__file__).parents[1] / "specs").glob("*.yaml"))
for name, lines in SPECS.items():
    specs.append(Path(f"{name}.yaml"))
    specs[-1].write_text(INFERENCE + lines)
Path("tokenizer.json").write_text(known_server.tokenizer_json())
server = json.dumps(known_server.command("--ttft-ms", 500))
specs.append(Path("serve.yaml"))
specs[-1].write_text(f"kind: serve\nmodel: known\ntokenizer: tokenizer.json\nserver: {server}")
subprocess.run([sys.executable, "-m", "benchlib", "run", "--smoke", *specs], check=True)

# A run also succeeds when a trial is `unsupported`, which is what a missing function can look like.
for spec in specs:
    (table,) = Path().glob(f"results/**/{spec.stem}/trials.csv")
    endings = {row["status"]: row["reason"] for row in csv.DictReader(table.read_text().splitlines())}
    assert set(endings) == {"ok"}, f"{spec}: {endings}"
print(f"All trials of {len(specs)} specs are ok.")
