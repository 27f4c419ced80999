# Image files or tar shards, for JPEGs of the size that ImageNet models train on?
kind: loader
dataset: {name: random, samples: 1000, size: 224}
batch_size: 64
epochs: 2
matrix:
  loader: [pytorch, webdataset]
  workers: [0, 2]
compare: {axis: loader, baseline: pytorch}
