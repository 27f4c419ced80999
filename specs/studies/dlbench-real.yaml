# DLBench's four networks for real data. The Penn Treebank has no download: see `benchlib check`.
kind: step
include:
  - {model: fcn-r, dataset: {name: mnist, download: true}, framework: pytorch}
  - {model: fcn-r, dataset: {name: mnist, download: true}, framework: tensorflow}
  - {model: fcn-r, dataset: {name: mnist, download: true}, framework: jax}
  - {model: lstm, dataset: ptb, framework: pytorch}
  - {model: lstm, dataset: ptb, framework: tensorflow}
  - {model: lstm, dataset: ptb, framework: jax}
dataset: {name: cifar10, download: true}
matrix:
  model: [alexnet-r, resnet-56]
  framework: [pytorch, tensorflow, jax]
compare: {axis: framework, baseline: pytorch}
