"""Loaders with a saved state, some of which go on from the wrong place."""

import os
import random
import time

import numpy as np

from benchlib import Batch


class Counting:
    def __init__(self, fault="", ids=True, samples=96, rank=0, ranks=1):
        self.fault, self.has_ids, self.samples, self.share = fault, ids, samples, slice(rank, None, ranks)
        self.seed, self.place = 1, 0

    def __iter__(self):
        order = random.Random(self.seed).sample(range(self.samples), self.samples)[self.share]
        while self.place < len(order):
            ids = order[self.place : self.place + 8]
            self.place += 8
            yield Batch(ids, np.zeros(8), ids) if self.has_ids else np.zeros((8, 2))
        self.place = 0

    def state_dict(self):
        return {"place": self.place, "process": os.getpid()}

    def load_state_dict(self, state):
        assert state["process"] != os.getpid()
        self.place = {"starts again": 0, "skips": state["place"] + 8}.get(self.fault, state["place"])
        self.seed += self.fault == "shuffles anew"
        time.sleep(0.3 * (self.fault == "slow"))


class Stored(Counting):
    """Over the spec's dataset. Its fault restores the ids' place, and takes the inputs from the start."""

    def __init__(self, dataset, fault=""):
        super().__init__(fault, samples=len(dataset))
        self.dataset, self.behind = dataset, 0

    def __iter__(self):
        order = random.Random(self.seed).sample(range(self.samples), self.samples)
        for ids, _, _ in super().__iter__():
            items = [self.dataset[each] for each in ids]
            inputs = [self.dataset[order[order.index(each) - self.behind]].inputs for each in ids]
            yield Batch([each.ids for each in items], np.stack(inputs), np.array([each.targets for each in items]))

    def load_state_dict(self, state):
        super().load_state_dict(state)
        self.behind = self.place * (self.fault == "reads from the start")
