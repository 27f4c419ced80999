# DLBench's data parallelism. Strong scaling divides the batch among the ranks, and weak scaling gives each a whole one.
# Add `--set target=cuda` for a GPU each.
kind: step
model: alexnet-r
threads: 1
matrix:
  scaling: [strong, weak]
  ranks: [1, 2, 4]
compare: {axis: ranks, baseline: 1}
