# The DAWNBench paper: what do more processes gain, in time and in cost? The prices are examples; put yours.
# Add `--set target=cuda` for a GPU each.
kind: train
dataset: {name: cifar10, download: true}
quality: 93%
weight_decay: 0.0005
epochs: 180
augment: [shift, flip]
workers: 2
model: resnet56
learning_rate: 0.1
schedule: step
batch_size: 128
ranks: 1
price_per_hour: 3.06
include:
  - {ranks: 2, price_per_hour: 6.12}
  - {ranks: 4, price_per_hour: 12.24}
compare: {axis: ranks, baseline: 1}
