# ParaDNN: utilisation of convolutional networks. It spans 1 to 8 blocks, and sides of 100 to 300.
kind: step
model: {name: paradnn-cnn, block: bottleneck, side: 200}
batch_size: 16
matrix:
  model.blocks: [1, 4, 8]
  model.filters: [16, 32, 64]
