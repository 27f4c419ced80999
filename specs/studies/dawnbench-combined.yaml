# The DAWNBench paper: do speed-ups multiply? The report sets each combination beside the product of its parts.
# Add `--set target=cuda` to train on a GPU.
kind: train
dataset: {name: cifar10, download: true}
quality: 93%
weight_decay: 0.0005
epochs: 180
augment: [shift, flip]
workers: 2
model: resnet56
schedule: step
matrix:
  optimizer: [{name: sgd, learning_rate: 0.1}, adam]
  batch_size: [128, 512]
  stochastic_depth: [0, 0.5]
  ranks: [1, 2]
compare: {axis: optimizer}
