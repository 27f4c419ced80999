# The sweep of the data-loader landscape study (arXiv 2209.13705), on generated images.
kind: loader
dataset: {name: random, samples: 45000, size: 256}
matrix:
  loader: [pytorch, webdataset]
  workers: [0, 1, 2]
  batch_size: [16, 64, 128]
compare: {axis: loader, baseline: pytorch}
