# ParaDNN (Wang, Wei and Brooks, 2019): utilisation of fully connected networks.
# It spans 4 to 128 layers, 32 to 8,192 nodes and batches of 64 to 16,384.
kind: step
model: {name: paradnn-fc, layers: 4}
matrix:
  model.nodes: [32, 256, 2048, 8192]
  batch_size: [64, 512, 4096]
