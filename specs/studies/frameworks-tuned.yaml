# Wu et al. 2018: frameworks compared at the default number of threads, and each at its own best.
# Run `benchlib install tensorflow jax` first, and list as many threads as you have cores, the most first.
kind: step
model: fcn-r
matrix:
  framework: [pytorch, tensorflow, jax]
  threads: [2, 1]
tune: {axes: [threads]}
compare: {axis: framework, baseline: pytorch}
