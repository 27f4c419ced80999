# What does a second thread gain on a training step of DLBench's small AlexNet, and where does the time go?
kind: step
model: alexnet-r
batch_size: 64
profile: true
matrix:
  threads: [1, 2]
compare: {axis: threads, baseline: 1}
