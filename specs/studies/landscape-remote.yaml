# The landscape study: what does reading from S3 cost each loader?
# Put your own bucket here. The endpoint and the credentials come from the usual AWS sources.
kind: loader
dataset: {name: random, samples: 45000, size: 256, classes: 20}
transform: train
batch_size: 64
workers: 2
cache: cold
matrix:
  loader: [pytorch, torchdata, webdataset, ffcv, squirrel, deeplake, hub, dali]
  data_dir: [~/.cache/benchlib/converted, s3://your-bucket/benchlib]
compare: {axis: data_dir}
