# MLPerf's four inference scenarios through LoadGen, with DistilBERT on SQuAD, for MLPerf's ten minutes each.
kind: inference
dataset: {name: squad, download: true}
quality: 0.75
model: {name: huggingface, repository: distilbert/distilbert-base-cased-distilled-squad}
batch_size: 1  # in dynamic int8, the other items of a batch change an answer
rate: 5
min_seconds: 600
timeout: 50000
matrix:
  scenario: [SingleStream, MultiStream, Server, Offline]
  runtime: [eager, int8]
compare: {axis: runtime}
