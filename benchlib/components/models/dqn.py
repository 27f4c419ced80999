"""Reinforcement learning, as in Fathom."""

from typing import Any

from benchlib.components.models._workload import Workload
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class DeepQWorkload(Workload):
    summary = "A deep Q-network's update from replayed 84×84 frames; no game is played."
    usual_batch_size = 32

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._decisions import DeepQ

        return DeepQ()


COMPONENT = DeepQWorkload()
