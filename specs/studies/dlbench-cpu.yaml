# DLBench (Shi et al., 2016): seconds per mini-batch of its seven networks, each at its batch size for the CPU.
# Run `benchlib install tensorflow jax` first. dlbench-threads and dlbench-retired complete its CPU study.
kind: step
matrix:
  model: [fcn-s, alexnet-s, resnet-50, fcn-r, alexnet-r, resnet-56, lstm]
  framework: [pytorch, tensorflow, jax]
compare: {axis: framework, baseline: pytorch}
