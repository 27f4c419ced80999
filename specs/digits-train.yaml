# Which optimizer takes a small network to 97% on handwritten digits soonest?
kind: train
dataset: digits
model: convnet
quality: 0.97
epochs: 30
batch_size: 16
evaluations_per_epoch: 2
price_per_hour: 0.10
matrix:
  optimizer: [sgd, adam]
compare: {axis: optimizer, baseline: sgd}
