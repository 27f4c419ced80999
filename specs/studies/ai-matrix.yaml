# AI Matrix (Zhang et al., 2019): profile a workload, and get the generated model that is closest to it.
# The items of `include` are what benchlib proposes for the three, so the report also shows how close they come.
kind: step
profile: true
matrix:
  model: [fcn-r, resnet-50, seq2seq]
