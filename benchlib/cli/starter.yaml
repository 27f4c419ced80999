# Do two worker processes load images faster than none?
# `benchlib list` shows every setting, and `benchlib check` finds mistakes.
kind: loader

# For your own images: {name: imagefolder, path: ../images}. Paths start at this file.
dataset: {name: random, samples: 1000, size: 224}

# Or webdataset (pip install webdataset), or a function of yours: my_data.py:make_loader
loader: pytorch
batch_size: 32

# Every combination is measured. To vary a setting, move it here and list its values.
matrix:
  workers: [0, 2]

# Each repeat runs the rivals once, in shuffled order, each in a fresh process.
repeats: 5

# The question to answer. Differences within the tolerance count as equivalent.
compare: {axis: workers, baseline: 0, tolerance: 0.02}
