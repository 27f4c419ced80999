# Which loader delivers the most tokens a second from a cold disk, and do workers help?
# The tokens are generated, so nothing is downloaded. For your own, write as the dataset:
#   {name: tokens, path: train.bin, dtype: uint16} or {name: text, path: corpus, tokenizer: openai-community/gpt2}
# First run: benchlib install litdata streaming datasets
kind: loader
dataset: {name: random-tokens, tokens: 50000000}
sequence_length: 1024
batch_size: 32
cache: cold
matrix:
  loader: [memmap, litdata, streaming, datasets, webdataset]
  workers: [0, 2]
compare: {axis: loader, baseline: memmap}
repeats: 3
