# Past the landscape study: fifteen loaders from a cold disk, feeding an accelerator that takes 2,500 samples/s.
kind: loader
dataset: {name: random, samples: 20000, size: 256}
transform: train
model: {name: emulated, samples_per_s: 2500}
cache: cold
epochs: 2
matrix:
  loader: [pytorch, torchdata, webdataset, ffcv, squirrel, deeplake, hub, dali,
           litdata, streaming, datasets, lance, grain, spdl, memmap]
  workers: [1, 2, 4]
compare: {axis: loader, baseline: pytorch}
