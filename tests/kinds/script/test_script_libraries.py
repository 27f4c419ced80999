"""Scripts whose training loop is a library's."""

import json
import sys

import pytest

pytestmark = pytest.mark.slow

MODEL = """
import time
import torch

class Net(torch.nn.Linear):
    def forward(self, x):
        time.sleep(0.02)
        return {"loss": super().forward(x).square().mean()}

rows = [{"x": row} for row in torch.randn(4000, 4)]
"""
LIGHTNING = """
import lightning

class Learner(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.net = Net(4, 4)

    def training_step(self, batch):
        return self.net(**batch)

    def configure_optimizers(self):
        return torch.optim.AdamW(self.parameters())

lightning.Trainer(accumulate_grad_batches=2).fit(Learner(), torch.utils.data.DataLoader(rows, 4))
"""
TRAINER = """
from transformers import Trainer, TrainingArguments

arguments = TrainingArguments("checkpoints", gradient_accumulation_steps=2, save_steps=6, optim="adamw_torch")
Trainer(Net(4, 4), arguments, train_dataset=rows).train()
"""


@pytest.mark.parametrize("loop", [LIGHTNING, TRAINER], ids=["lightning", "trainer"])
def test_the_steps_are_found_and_the_changes_take_effect(project, loop):
    project.write("train.py", MODEL + loop)
    spec = {"kind": "script", "command": [sys.executable, "train.py"], "changes": "workers=2 fused", "threads": 1}
    project.write("spec.yaml", json.dumps(spec | {"repeats": 1, "min_seconds": 0}))
    project.run_warm()
    (record,) = project.records().values()
    assert record["status"] == "ok" and record["metrics"]["seconds_per_step"] > 0.04
    assert record["metrics"]["forward_share"] > max(0.3, record["metrics"]["optimizer_share"])
    assert {path.name for path in project.folder.iterdir()} == {"train.py", "spec.yaml", "results", "reports"}
