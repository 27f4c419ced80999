# The landscape study on CIFAR-10: workers and batch size, with and without the forward and backward pass.
# Add `--set target=cuda` to train on a GPU, as the study did.
kind: loader
dataset: {name: cifar10, download: true}
transform: train
matrix:
  loader: [pytorch, torchdata, webdataset, ffcv, squirrel, deeplake, hub, dali]
  workers: [0, 1, 2]
  batch_size: [16, 64, 128]
  model: [none, resnet18]
repeats: 3
compare: {axis: loader, baseline: pytorch}
