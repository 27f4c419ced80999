# DLBench: what do more threads gain in each framework? It went on to 32; add as many as you have cores.
kind: step
model: fcn-r
matrix:
  framework: [pytorch, pytorch-compiled, tensorflow, jax]
  threads: [1, 2]
compare: {axis: threads, baseline: 1}
