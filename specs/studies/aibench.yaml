# AIBench's families of task, by their training steps. Run-to-run variation of time to quality needs `kind: train`.
kind: step
profile: true
matrix:
  model: [resnet-50, detector, transformer, speech, gan, autoencoder, recommender]
