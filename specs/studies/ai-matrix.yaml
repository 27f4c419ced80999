# AI Matrix (Zhang et al., 2019): profile a workload, and get the generated model that is closest to it.
# To see how close a proposal comes in time, add it under `include` with its batch size.
kind: step
profile: true
matrix:
  model: [fcn-r, resnet-50, seq2seq]
