# The DAWNBench paper: which optimizer and schedule reach 93% soonest?
# Add `--set target=cuda` to train on a GPU.
kind: train
dataset: {name: cifar10, download: true}
quality: 93%
weight_decay: 0.0005
epochs: 180
augment: [shift, flip]
workers: 2
model: resnet56
batch_size: 128
matrix:
  optimizer: [{name: sgd, learning_rate: 0.1}, adam, rmsprop]
  schedule: [step, cosine]
compare: {axis: optimizer}
