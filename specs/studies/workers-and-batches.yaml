# The data-loader landscape study (arXiv 2209.13705) on RANDOM: workers and batch size, loaders alone.
kind: loader
dataset: {name: random, samples: 45000, size: 256, classes: 20}
transform: train
matrix:
  loader: [pytorch, torchdata, webdataset, ffcv, squirrel, deeplake, hub, dali]
  workers: [0, 1, 2]
  batch_size: [16, 64, 128]
compare: {axis: loader, baseline: pytorch}
