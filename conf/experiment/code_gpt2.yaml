# @package _global_
# A byte-level BPE and a small GPT-2, both from scratch, on the top-level modules of Python's standard library.
defaults:
  - override /model: gpt2
  - override /task: clm
  - override /tokenizer: bpe

model:
  pretrained: null
  config:
    n_embd: 128
    n_layer: 3
    n_head: 4
    n_positions: 256
    activation_function: gelu
    resid_pdrop: 0.0
    embd_pdrop: 0.0
    attn_pdrop: 0.0

tokenizer:
  vocab_size: 4000

data:
  train: ${python_stdlib:}/*.py
  document: file
  max_length: 256
  batch_size: 4

optim:
  lr: 2e-3

trainer:
  max_epochs: 1

checkpoint:
  every_n_train_steps: 100
  keep: 10
