# DAWNBench's CIFAR-10 task, with the ResNet-9 recipe of its fast entries. The price is an example; put yours.
# Add `--set target=cuda` to train on a GPU.
kind: train
dataset: {name: cifar10, download: true}
quality: 94%
model: resnet9
optimizer: {name: sgd, nesterov: true}
learning_rate: 0.4
weight_decay: 0.0005
schedule: one-cycle
epochs: 30
batch_size: 512
augment: [shift, flip, cutout]
workers: 2
price_per_hour: 3.06
