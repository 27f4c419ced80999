# DAWNBench's question at a size for two cores: which optimizer and batch size reach 88% on Fashion-MNIST soonest?
# For Debian's copy: --set dataset.path=/usr/share/datasets/fashion-mnist --set dataset.download=false
kind: train
dataset: {name: fashion-mnist, download: true}
quality: 88%
model: convnet
epochs: 5
evaluations_per_epoch: 5
price_per_hour: 0.10
matrix:
  optimizer: [sgd, adam]
  batch_size: [64, 256]
compare: {axis: optimizer, baseline: sgd}
