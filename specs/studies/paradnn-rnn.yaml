# ParaDNN: utilisation of recurrent networks. It spans 1 to 13 layers, and lengths of 10 to 90.
kind: step
model: {name: paradnn-rnn, layers: 5, length: 50}
matrix:
  model.cell: [basic, lstm, gru]
  model.size: [100, 900]
  batch_size: [16, 256]
