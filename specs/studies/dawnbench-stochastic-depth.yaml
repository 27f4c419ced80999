# The DAWNBench paper: does skipping layers at random reach 94% sooner?
# Add `--set target=cuda` to train on a GPU.
kind: train
dataset: {name: cifar10, download: true}
quality: 94%
weight_decay: 0.0005
epochs: 180
augment: [shift, flip]
workers: 2
learning_rate: 0.1
schedule: step
batch_size: 128
matrix:
  model: [resnet56, resnet164]
  stochastic_depth: [0, 0.5]
compare: {axis: stochastic_depth}
