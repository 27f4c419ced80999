# DAWNBench's ImageNet latency: one image at a time, at a top-5 accuracy of 93% or better.
# Set dataset.path to your copy. The price is an example; put yours.
kind: inference
dataset: imagenet
quality: 93%
quality_metric: top5_accuracy
model: {name: huggingface, repository: microsoft/resnet-50}
image_size: 224
timeout: 50000
price_per_hour: 0.10
matrix:
  runtime: [eager, onnx, onnx-int8]
compare: {axis: runtime}
