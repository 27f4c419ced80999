"""What `train` and `inference` share: held-out data, a model, and training it."""
