# Wu et al., 2019: CPU and memory use against threads and batch size, in each framework.
kind: step
model: alexnet-r
matrix:
  framework: [pytorch, tensorflow, jax]
  threads: [1, 2]
  batch_size: [32, 512]
compare: {axis: threads, baseline: 1}
