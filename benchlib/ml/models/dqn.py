"""Reinforcement learning, as in Fathom."""

from benchlib.ml.models._bases import Workload


class DeepQWorkload(Workload):
    summary = "A deep Q-network's update from replayed 84×84 frames; no game is played."
    usual_batch_size = 32
    network = "DeepQ"


COMPONENT = DeepQWorkload()
