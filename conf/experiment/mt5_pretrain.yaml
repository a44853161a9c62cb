# @package _global_
# A SentencePiece model and a small mT5, both from scratch. The text is one paragraph a line.
defaults:
  - override /model: mt5
  - override /task: span_corruption
  - override /tokenizer: sentencepiece

model:
  pretrained: null
  config: {d_model: 128, d_kv: 32, d_ff: 256, num_layers: 2, num_decoder_layers: 2, num_heads: 4, dropout_rate: 0.0}

tokenizer:
  vocab_size: 6000

data:
  train: ${data_dir}/classical_novels
  max_length: 64
  batch_size: 32

optim:
  lr: 3e-3

trainer:
  max_epochs: 1
