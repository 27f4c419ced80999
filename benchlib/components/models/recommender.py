"""Recommendation, as in AIBench."""

from typing import Any

from benchlib.components.models._workload import Workload
from benchlib.core.loading import Purpose
from benchlib.core.settings import Settings


class RecommenderWorkload(Workload):
    summary = "Neural collaborative filtering, for 50,000 users and 20,000 items."
    usual_batch_size = 2048

    def build(self, options: Settings, purpose: Purpose) -> Any:
        from benchlib.components.models._decisions import Recommender

        return Recommender()


COMPONENT = RecommenderWorkload()
