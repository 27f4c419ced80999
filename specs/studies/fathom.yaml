# Fathom (Adolf et al., 2016): time by type of operator, and how alike its eight workloads are.
kind: step
profile: true
matrix:
  model: [seq2seq, memnet, speech, autoencoder, resnet-50, alexnet-s, dqn]
include:
  - {model: {name: torchvision, architecture: vgg19}, batch_size: 4}
