"""A training script whose first argument names its habits. Its sleeps are the known truth."""

import sys
import time
from pathlib import Path

import numpy as np
import torch
from torch import nn
from torch.utils.data import DataLoader, Dataset, IterableDataset

HABITS = set(sys.argv[1].split(","))
torch.manual_seed(0)


class Rows(Dataset):
    def __init__(self):
        self.rows, self.own_generator = torch.randn(4000, 8), np.random.default_rng(0)

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, index):
        time.sleep(0.005 * ("slow-data" in HABITS))
        generator = self.own_generator if "own-generator" in HABITS else np.random
        return self.rows[index] + generator.random() * ("noise" in HABITS)


class Stream(IterableDataset):
    def __iter__(self):
        rows = Rows()
        return (rows[index] for index in range(len(rows)))


def seed_worker(number):
    np.random.seed(number * ("one-seed" not in HABITS))


def log():
    time.sleep(0.02 * ("slow-log" in HABITS))


def main():
    dataset, prepare = (
        Stream() if "stream" in HABITS else Rows(),
        seed_worker if HABITS & {"one-seed", "seed-by-number"} else None,
    )
    loader = DataLoader(dataset, 4, worker_init_fn=prepare)
    model = nn.Sequential(nn.Linear(8, 8), nn.Dropout(0.1), nn.Tanh(), nn.Linear(8, 8))
    rate = {"diverges": 1e30, "frozen": 0}.get(sys.argv[1], 0.01)
    optimizers = [torch.optim.Adam(layer.parameters(), rate) for layer in (model[0], model[3])]
    for optimizer in optimizers if "cares-for-fused" in HABITS else []:
        optimizer.register_step_pre_hook(lambda own, *_: time.sleep(0.005 * (not own.defaults["fused"])))
    for number, batch in enumerate(loader, 1):
        loss = (model(batch) - batch).square().mean()
        if "never-steps" in HABITS:
            continue
        (loss * (1 + ("cares-for-fused" in HABITS and bool(optimizers[0].defaults["fused"])) * number)).backward()
        log()
        if number % 2 and "accumulates" in HABITS:
            continue
        for optimizer in [] if "by-hand" in HABITS else optimizers:
            optimizer.step()
        for weight in model.parameters() if "by-hand" in HABITS else []:
            weight.data.add_(weight.grad, alpha=-rate)
        model.zero_grad()
        if "evaluates" in HABITS and number % 8 == 0:
            model.eval()
            time.sleep(1)
            model.train()
        if "saves" in HABITS and number % 8 == 4:
            torch.save(model.state_dict(), sys.argv[2])


if "saves" in HABITS:
    Path("logs").mkdir()  # this fails if it meets what another trial has written
if "spawns" in HABITS:
    torch.multiprocessing.spawn(print, nprocs=2)
main()
