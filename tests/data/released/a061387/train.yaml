kind: train
dataset: {name: digits, limit: 300}
model: convnet
quality: 0.3
epochs: 10
batch_size: 16
price_per_hour: 0.10
repeats: 3
