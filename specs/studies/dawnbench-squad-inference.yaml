# DAWNBench's SQuAD latency: one question at a time, at an F1 of 0.75 or better. The price is an example; put yours.
kind: inference
dataset: {name: squad, download: true}
quality: 0.75
model: {name: huggingface, repository: distilbert/distilbert-base-cased-distilled-squad}
timeout: 50000
price_per_hour: 0.10
matrix:
  runtime: [eager, int8, onnx, onnx-int8]
compare: {axis: runtime}
