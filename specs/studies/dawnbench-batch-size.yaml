# The DAWNBench paper: larger batches have more throughput, but do they reach 93% sooner?
# Add `--set target=cuda` to train on a GPU.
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
matrix:
  batch_size: [32, 128, 256, 512, 2048]
compare: {axis: batch_size, baseline: 128}
