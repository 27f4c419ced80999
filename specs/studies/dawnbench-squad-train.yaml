# DAWNBench's SQuAD task, by fine-tuning DistilBERT, whose pretraining is not on the clock as a BiDAF's whole training was.
# Add `--set target=cuda` to train on a GPU. The price is an example; put yours.
kind: train
dataset: {name: squad, download: true}
quality: 0.75
model: {name: huggingface, repository: distilbert/distilbert-base-uncased}
optimizer: adamw
learning_rate: 0.00005
schedule: one-cycle
epochs: 2
evaluations_per_epoch: 4
batch_size: 16
price_per_hour: 3.06
