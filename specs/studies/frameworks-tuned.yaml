# Wu et al. 2018: frameworks compared at the default number of threads, and each at its own best.
# Run `benchlib install tensorflow jax` first, and list as many threads as you have cores.
kind: step
model: fcn-r
matrix:
  framework: [pytorch, tensorflow, jax]
  threads: [1, 2]
tune: {axes: [threads], default: {threads: 2}}
compare: {axis: framework, baseline: pytorch}
