# Does int8 answer sooner on real handwritten digits, and still well enough?
kind: inference
dataset: digits
model: convnet
training: {epochs: 5}
quality: 0.95
price_per_hour: 0.10
matrix:
  runtime: [eager, int8]
compare: {axis: runtime, baseline: eager}
