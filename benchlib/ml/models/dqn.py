"""Reinforcement learning, as in Fathom."""

from benchlib.ml.models._bases import Workload

COMPONENT = Workload("A deep Q-network's update from replayed 84×84 frames; no game is played.", "DeepQ", batch_size=32)
