# DAWNBench's CIFAR-10 latency: one image at a time, at 94% or better. Each trial first trains its model, off the clock;
# to save that time, replace `training` by `weights: FILE`. The price is an example; put yours.
# Add `--set target=cuda` to train on a GPU.
kind: inference
dataset: {name: cifar10, download: true}
quality: 94%
model: resnet9
training: {epochs: 35, batch_size: 512, learning_rate: 0.4, weight_decay: 0.0005, augment: [shift, flip, cutout]}
timeout: 500000
price_per_hour: 3.06
