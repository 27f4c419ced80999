# Real handwritten digits. The images are tiny, so this weighs each loader's cost per sample.
kind: loader
dataset: digits
batch_size: 64
epochs: 6
matrix:
  loader: [pytorch, webdataset]
  workers: [0, 2]
compare: {axis: loader, baseline: pytorch}
