# Three ways to save memory in a language model's training step, and what each costs in time.
# The model has distilgpt2's sizes, random weights and no dropout, so nothing is downloaded.
# On a card, add `--set target=cuda --set precision=bfloat16 --set batch_size=32 --set sequence_length=1024`.
kind: step
model:
  name: huggingface
  config: {model_type: gpt2, n_layer: 6, attn_pdrop: 0.0, embd_pdrop: 0.0, resid_pdrop: 0.0, summary_first_dropout: 0.0}
sequence_length: 128
batch_size: 4
optimizer: adamw
matrix:
  attention: [eager, sdpa]
  activation_checkpointing: [false, true]
  micro_batches: [1, 4]
compare: {axis: activation_checkpointing}
repeats: 3
