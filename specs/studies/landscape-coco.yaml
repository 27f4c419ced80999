# The landscape study on COCO detection, over the first batches of each epoch. The download is 19 GB.
# Add `--set target=cuda` to train on a GPU, as the study did.
kind: loader
dataset: {name: coco, download: true}
transform: {name: standard, crop: none, normalise: true}
image_size: 416
batches: 200
matrix:
  loader: [pytorch, torchdata, webdataset, ffcv, squirrel, deeplake, hub, dali]
  workers: [0, 1, 2]
  batch_size: [1, 2, 4]
  model: [none, torchvision]
repeats: 3
compare: {axis: loader, baseline: pytorch}
