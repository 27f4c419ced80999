"""Recommendation, as in AIBench."""

from benchlib.ml.models._bases import Workload


class RecommenderWorkload(Workload):
    summary = "Neural collaborative filtering, for 50,000 users and 20,000 items."
    usual_batch_size = 2048
    network = "Recommender"


COMPONENT = RecommenderWorkload()
