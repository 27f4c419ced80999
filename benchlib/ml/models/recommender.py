"""Recommendation, as in AIBench."""

from benchlib.ml.models._bases import Workload

COMPONENT = Workload(
    "Neural collaborative filtering, for 50,000 users and 20,000 items.", "Recommender", batch_size=2048
)
