# Liu et al. 2018 and Wu et al. 2018: what do tuned settings gain over the defaults, and do they carry to other data?
# Those tuned on MNIST are also tried on Fashion-MNIST. One target must suit both, so it is one that the harder can reach.
kind: train
model: convnet
quality: 87%
epochs: 3
evaluations_per_epoch: 10
matrix:
  dataset: [{name: mnist, download: true}, {name: fashion-mnist, download: true}]
  optimizer: [sgd, adam]
  learning_rate: [0.0003, 0.001, 0.003, 0.01, 0.05, 0.1]
  batch_size: [16, 32, 64, 128, 256]
tune:
  axes: [optimizer, learning_rate, batch_size]
  default: {optimizer: sgd, learning_rate: 0.05, batch_size: 64}
  carry: dataset
