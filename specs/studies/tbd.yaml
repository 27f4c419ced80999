# TBD (Zhu et al., 2018): throughput, utilisation and the parts of memory. dqn stands for its A3C, and gan for its WGAN.
kind: step
matrix:
  model: [resnet-50, {name: torchvision, architecture: inception_v3}, seq2seq, transformer, detector, speech, gan, dqn]
  batch_size: [4, 16]
