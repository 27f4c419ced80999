# The landscape study: loading only two of CIFAR-10's ten classes, beside loading all.
kind: loader
dataset: {name: cifar10, download: true}
transform: train
batch_size: 64
matrix:
  loader: [pytorch, torchdata, webdataset, ffcv, squirrel, deeplake, hub, dali]
  workers: [0, 1, 2]
  filter: [[], [dog, truck]]
compare: {axis: loader, baseline: pytorch}
