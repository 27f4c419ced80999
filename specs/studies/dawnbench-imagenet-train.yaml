# DAWNBench's ImageNet task with ResNet-50. Set dataset.path to your copy. The price is an example; put yours.
# Add `--set target=cuda --set ranks=8 --set batch_size=32` for eight GPUs.
kind: train
dataset: imagenet
quality: 93%
quality_metric: top5_accuracy
model: {name: torchvision, architecture: resnet50}
transform: train
image_size: 224
learning_rate: 0.1
weight_decay: 0.0001
schedule: cosine
warmup_epochs: 5
epochs: 100
batch_size: 256
workers: 2
price_per_hour: 24.48
