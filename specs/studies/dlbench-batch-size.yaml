# DLBench's sweep of batch sizes, with torch.compile beside eager PyTorch. It used one GPU: add `--set target=cuda`.
# A cell that does not fit the memory is recorded as oom, and the others go on.
kind: step
matrix:
  model: [alexnet-r, resnet-56]
  batch_size: [32, 128, 512]
  framework: [pytorch, pytorch-compiled]
compare: {axis: framework, baseline: pytorch}
