# The landscape study: one process against two under DistributedDataParallel.
# Add `--set target=cuda` for a GPU each and NCCL, as the study did.
kind: loader
dataset: {name: random, samples: 45000, size: 256, classes: 20}
transform: train
batch_size: 64
workers: 2
matrix:
  loader: [pytorch, torchdata, webdataset, ffcv, squirrel, deeplake, hub, dali]
  model: [none, resnet18]
  ranks: [1, 2]
compare: {axis: ranks}
