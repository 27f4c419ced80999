# The DAWNBench paper: does reduced precision reach the target sooner?
# Add `--set target=cuda` to train on a GPU.
kind: train
dataset: {name: cifar10, download: true}
quality: 91%
weight_decay: 0.0005
epochs: 180
augment: [shift, flip]
workers: 2
model: resnet20
learning_rate: 0.1
schedule: step
batch_size: 128
matrix:
  precision: [float32, bfloat16, float16]
compare: {axis: precision}
