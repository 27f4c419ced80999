# Does int8 answer sooner on real handwritten digits, and still well enough?
kind: inference
dataset: digits
model: convnet
training: {epochs: 5}
quality: 0.95
price_per_hour: 0.10
threads: 1  # a second thread has nothing to do for one small image, and waits whenever its core is taken
matrix:
  runtime: [eager, int8]
compare: {axis: runtime, baseline: eager}
