# DLBench's retired tools on the same weights and batches, with PyTorch in Lua Torch's place.
# Run retired/install.sh first.
kind: command
command: [sh, retired/step.sh, "{tool}", "{model}", "{batch_size}"]
inputs: [retired]
metric: {name: seconds_per_batch, better: lower}
batch_size: 1024
matrix:
  model: [fcn-r, alexnet-r]
  threads: [1, 2]
  tool: [pytorch, mxnet, caffe, cntk]
exclude: [{model: alexnet-r, threads: 1}]
compare: {axis: tool, baseline: pytorch}
