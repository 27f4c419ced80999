# The landscape study on RANDOM: how much of a loader's lead is left once a model trains?
# Add `--set target=cuda` to train on a GPU, as the study did.
kind: loader
dataset: {name: random, samples: 45000, size: 256, classes: 20}
transform: train
batch_size: 64
workers: 2
matrix:
  loader: [pytorch, torchdata, webdataset, ffcv, squirrel, deeplake, hub, dali]
  model: [none, resnet18]
compare: {axis: loader, baseline: pytorch}
